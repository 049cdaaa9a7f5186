"""Requests as people really send them. Each is cut down to what the server's context takes."""

import ast
import base64
import contextlib
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from genesis_lab.server.client import Client, Reply, RequestRejected
from genesis_lab.workloads import needles
from genesis_lab.workloads.prompts import Workload, filler

TOOL_RESULT_TOKENS, REASONING_TOKENS, ANSWER_TOKENS, DEPTHS = 25_000, 8192, 1024, 5
# For a chat template, and for text that grows when it is tokenised again.
MARGIN_TOKENS = 200
_TOOLS = {
    "read_file": "path",
    "write_file": "path",
    "list_folder": "path",
    "search_code": "pattern",
    "run_tests": "folder",
    "get_weather": "city",
    "send_message": "text",
    "open_ticket": "title",
    "query_database": "sql",
    "fetch_page": "address",
}


class Inapplicable(Exception):
    """This server cannot be asked. The message says why."""


@dataclass(frozen=True)
class Answered:
    prompt_tokens: int
    is_empty: bool
    # None if the server's settings leave nothing to check.
    is_right: bool | None


def _user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def _ask(client: Client, messages: list[Any], most: int, **options: Any) -> Reply:
    try:
        return client.chat(messages, most, **options)
    except RequestRejected as error:
        for words, why in (
            ("chat template", "the model has no chat template"),
            ("maximum context length", "max_model_len is too short for it"),
            ("not a multimodal model", "the model takes no images"),
            ("At most 0 image", "images are switched off"),
        ):
            if words in str(error):
                raise Inapplicable(why) from None
        raise


def _judged(reply: Reply, is_right: bool | None) -> Answered:
    return Answered(reply.prompt_tokens, not (reply.text.strip() or reply.tool_calls), is_right)


def _room_to_answer(context: int) -> int:
    return min(ANSWER_TOKENS, context // 8)


def _needles(client: Client, context: int) -> Answered:
    if (length := context - needles.MIN_OUTPUT_TOKENS) < needles.MIN_PROMPT_TOKENS:
        raise Inapplicable("max_model_len is too short for it")
    haystack = Workload(kind="needle", prompt_tokens=length, requests=DEPTHS)
    prompts = (haystack.prompt(client, 0, depth) for depth in range(DEPTHS))
    tokens = (client.generate(prompt, needles.MIN_OUTPUT_TOKENS).token_ids for prompt in prompts)
    texts = [client.detokenize(answer).lower() for answer in tokens]
    found = all(needles.passphrase(0, depth) in text for depth, text in enumerate(texts))
    return Answered(length, not all(text.strip() for text in texts), found)


def _tool_result(client: Client, context: int) -> Answered:
    room = (context - _room_to_answer(context) - MARGIN_TOKENS) * 19 // 20
    text = client.detokenize(filler(client, max(min(TOOL_RESULT_TOKENS, room), 1), "tool"))
    middle = text.find(". ", len(text) // 2) + 1
    call = {"name": "read_file", "arguments": '{"path": "notes.txt"}'}
    messages = [
        _user("Read notes.txt, and tell me the order number in it."),
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "call_1", "type": "function", "function": call}],
        },
        {
            "role": "tool",
            "tool_call_id": "call_1",
            "content": f"{text[:middle]} The order number is 48213.{text[middle:]}",
        },
    ]
    reply = _ask(client, messages, _room_to_answer(context))
    return _judged(reply, "48213" in reply.text)


def _tool(name: str, argument: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}}
    described = {"name": name, "description": f"{name.replace('_', ' ').capitalize()}."}
    return {"type": "function", "function": described | {"parameters": schema}}


def _agent(client: Client, context: int) -> Answered:
    messages = [
        {"role": "system", "content": "You are an agent. Call a tool whenever one can help."},
        _user("What is the weather in Porto right now?"),
    ]
    tools, most = [_tool(*pair) for pair in _TOOLS.items()], _room_to_answer(context)
    try:
        reply = _ask(client, messages, most, tools=tools)
    except RequestRejected as error:
        if "enable-auto-tool-choice" not in str(error):
            raise
        # The prompt still carries the tools, but the server would parse no call.
        return _judged(_ask(client, messages, most, tools=tools, tool_choice="none"), None)
    for call in reply.tool_calls:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if call["name"] == "get_weather" and "Porto" in json.loads(call["arguments"])["city"]:
                return _judged(reply, True)
    return _judged(reply, False)


def _chat(client: Client, context: int) -> Answered:
    messages: list[Any] = []
    for turn in (
        "My cat is called Biscuit. Say hello to her.",
        "Name one river in Europe.",
        "And one in Africa.",
        "Which of the two is longer?",
        "What is my cat called?",
    ):
        messages.append(_user(turn))
        reply = _ask(client, messages, _room_to_answer(context))
        if not reply.text.strip():
            break
        messages.append({"role": "assistant", "content": reply.text})
    return _judged(reply, "biscuit" in reply.text.lower())


def _coding(client: Client, context: int) -> Answered:
    task = "Write a Python function is_prime(n). Answer with one code block."
    reply = _ask(client, [_user(task)], min(4 * ANSWER_TOKENS, context // 2))
    for code in re.findall(r"```(?:python)?\n(.*?)```", reply.text, re.DOTALL):
        # Parsed, and never run.
        with contextlib.suppress(SyntaxError, ValueError):
            if any(getattr(node, "name", "") == "is_prime" for node in ast.parse(code).body):
                return _judged(reply, True)
    return _judged(reply, False)


def _json(client: Client, context: int) -> Answered:
    fields = {"city": {"enum": ["Porto", "Riga"]}, "is_coastal": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    wanted = {"name": "place", "schema": schema | {"additionalProperties": False}}
    options = {"response_format": {"type": "json_schema", "json_schema": wanted}}
    question = _user("Describe Porto as JSON, with its city and whether it is_coastal.")
    reply = _ask(client, [question], _room_to_answer(context), **options)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        place = json.loads(reply.text[reply.text.rfind("{") :])
        fits = place["city"] in fields["city"]["enum"] and isinstance(place["is_coastal"], bool)  # type: ignore[index]
        return _judged(reply, fits and len(place) == len(fields))
    return _judged(reply, False)


def _reasoning(client: Client, context: int) -> Answered:
    task = (
        "Of the whole numbers from 1 to 1000, how many are divisible by none of 2, 3, 5 and 7? "
        "Reason step by step, and check your answer in a second way."
    )
    reply = _ask(client, [_user(task)], min(REASONING_TOKENS, context // 2))
    return _judged(reply, "228" in reply.text)


def _image(client: Client, context: int) -> Answered:
    from PIL import Image

    png = io.BytesIO()
    Image.new("RGB", (1024, 1024), "red").save(png, "PNG")
    address = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    parts = [
        {"type": "image_url", "image_url": {"url": address}},
        {"type": "text", "text": "What colour is this picture?"},
    ]
    reply = _ask(client, [_user(parts)], _room_to_answer(context))
    return _judged(reply, bool(re.search(r"\bred\b", reply.text, re.IGNORECASE)))


# Each takes the server's `max_model_len`. The likeliest to be fatal come last.
PROBES: dict[str, Callable[[Client, int], Answered]] = {
    "chat": _chat,
    "coding": _coding,
    "json": _json,
    "reasoning": _reasoning,
    "agent": _agent,
    "image": _image,
    "tool-result": _tool_result,
    "needles": _needles,
}
