"""Probes that resemble real requests. Each is cut down to fit the server's context."""

import ast
import base64
import contextlib
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from genesis_lab.server.client import Client, Message, Reply, RequestRejected
from genesis_lab.workloads import needles
from genesis_lab.workloads.prompts import Workload, filler

TOOL_RESULT_TOKENS = 25_000
REASONING_TOKENS = 8192
ANSWER_TOKENS = 1024
NEEDLE_DEPTHS = 5
# For a chat template, and for text that grows when it is tokenised again.
MARGIN_TOKENS = 200
# By the words in vLLM's rejection, why a probe does not apply.
_INAPPLICABLE_REASONS = {
    "chat template": "the model has no chat template",
    "maximum context length": "max_model_len is too short for it",
    "not a multimodal model": "the model takes no images",
    "At most 0 image": "images are switched off",
}
# Each tool's name, and that of its one argument.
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


class ProbeNotApplicable(Exception):
    """The probe does not apply to this server. The message says why."""


@dataclass(frozen=True)
class ProbeAnswer:
    """How the server answered a probe. Its fields are saved in a run."""

    prompt_tokens: int
    is_empty: bool
    # None if the server's settings leave nothing to check.
    is_right: bool | None


def _user_message(content: str | list[dict[str, Any]]) -> Message:
    return {"role": "user", "content": content}


def _send_chat(client: Client, messages: list[Message], max_tokens: int, **options: Any) -> Reply:
    """Returns the reply. Raises Inapplicable if the server's settings rule the request out."""
    try:
        return client.chat(messages, max_tokens, **options)
    except RequestRejected as error:
        for rejection, reason in _INAPPLICABLE_REASONS.items():
            if rejection in str(error):
                raise ProbeNotApplicable(reason) from None
        raise


def _to_result(reply: Reply, is_right: bool | None) -> ProbeAnswer:
    is_empty = not (reply.text.strip() or reply.tool_calls)
    return ProbeAnswer(reply.prompt_tokens, is_empty, is_right)


def _max_answer_tokens(max_model_len: int) -> int:
    return min(ANSWER_TOKENS, max_model_len // 8)


def _probe_needles(client: Client, max_model_len: int) -> ProbeAnswer:
    length = max_model_len - needles.MIN_OUTPUT_TOKENS
    if length < needles.MIN_PROMPT_TOKENS:
        raise ProbeNotApplicable("max_model_len is too short for it")
    workload = Workload(kind="needle", prompt_tokens=length, requests=NEEDLE_DEPTHS)
    texts = []
    for request in range(NEEDLE_DEPTHS):
        prompt = workload.prompt(client, round_=0, request=request)
        generation = client.generate(prompt, needles.MIN_OUTPUT_TOKENS)
        texts.append(client.detokenize(generation.token_ids).lower())
    return ProbeAnswer(
        prompt_tokens=length,
        is_empty=not all(text.strip() for text in texts),
        is_right=all(needles.passphrase(0, request) in text for request, text in enumerate(texts)),
    )


def _probe_tool_result(client: Client, max_model_len: int) -> ProbeAnswer:
    room = (max_model_len - _max_answer_tokens(max_model_len) - MARGIN_TOKENS) * 19 // 20
    length = max(min(TOOL_RESULT_TOKENS, room), 1)
    text = client.detokenize(filler(client, length, seed="tool"))
    middle = text.find(". ", len(text) // 2) + 1
    call = {"name": "read_file", "arguments": '{"path": "notes.txt"}'}
    messages: list[Message] = [
        _user_message("Read notes.txt, and tell me the order number in it."),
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
    reply = _send_chat(client, messages, _max_answer_tokens(max_model_len))
    return _to_result(reply, "48213" in reply.text)


def _tool_definition(name: str, argument: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}}
    function = {"name": name, "description": f"{name.replace('_', ' ').capitalize()}."}
    return {"type": "function", "function": function | {"parameters": schema}}


def _probe_agent(client: Client, max_model_len: int) -> ProbeAnswer:
    messages = [
        {"role": "system", "content": "You are an agent. Call a tool whenever one can help."},
        _user_message("What is the weather in Porto right now?"),
    ]
    tools = [_tool_definition(name, argument) for name, argument in _TOOLS.items()]
    max_tokens = _max_answer_tokens(max_model_len)
    try:
        reply = _send_chat(client, messages, max_tokens, tools=tools)
    except RequestRejected as error:
        if "enable-auto-tool-choice" not in str(error):
            raise
        # The prompt still carries the tools, but the server would parse no call.
        reply = _send_chat(client, messages, max_tokens, tools=tools, tool_choice="none")
        return _to_result(reply, is_right=None)
    for call in reply.tool_calls:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if call["name"] == "get_weather" and "Porto" in json.loads(call["arguments"])["city"]:
                return _to_result(reply, is_right=True)
    return _to_result(reply, is_right=False)


def _probe_chat(client: Client, max_model_len: int) -> ProbeAnswer:
    messages: list[Message] = []
    for turn in (
        "My cat is called Biscuit. Say hello to her.",
        "Name one river in Europe.",
        "And one in Africa.",
        "Which of the two is longer?",
        "What is my cat called?",
    ):
        messages.append(_user_message(turn))
        reply = _send_chat(client, messages, _max_answer_tokens(max_model_len))
        if not reply.text.strip():
            break
        messages.append({"role": "assistant", "content": reply.text})
    return _to_result(reply, "biscuit" in reply.text.lower())


def _probe_coding(client: Client, max_model_len: int) -> ProbeAnswer:
    task = "Write a Python function is_prime(n). Answer with one code block."
    reply = _send_chat(client, [_user_message(task)], min(4 * ANSWER_TOKENS, max_model_len // 2))
    for code in re.findall(r"```(?:python)?\n(.*?)```", reply.text, re.DOTALL):
        # Parsed, and never run.
        with contextlib.suppress(SyntaxError, ValueError):
            if any(getattr(node, "name", "") == "is_prime" for node in ast.parse(code).body):
                return _to_result(reply, is_right=True)
    return _to_result(reply, is_right=False)


def _probe_json(client: Client, max_model_len: int) -> ProbeAnswer:
    cities = ["Porto", "Riga"]
    fields = {"city": {"enum": cities}, "is_coastal": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    json_schema = {"name": "place", "schema": schema | {"additionalProperties": False}}
    options = {"response_format": {"type": "json_schema", "json_schema": json_schema}}
    question = _user_message("Describe Porto as JSON, with its city and whether it is_coastal.")
    reply = _send_chat(client, [question], _max_answer_tokens(max_model_len), **options)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        place = json.loads(reply.text[reply.text.rfind("{") :])
        has_valid_values = place["city"] in cities and isinstance(place["is_coastal"], bool)
        return _to_result(reply, has_valid_values and len(place) == len(fields))
    return _to_result(reply, is_right=False)


def _probe_reasoning(client: Client, max_model_len: int) -> ProbeAnswer:
    task = (
        "Of the whole numbers from 1 to 1000, how many are divisible by none of 2, 3, 5 and 7? "
        "Reason step by step, and check your answer in a second way."
    )
    reply = _send_chat(client, [_user_message(task)], min(REASONING_TOKENS, max_model_len // 2))
    return _to_result(reply, "228" in reply.text)


def _probe_image(client: Client, max_model_len: int) -> ProbeAnswer:
    from PIL import Image

    png = io.BytesIO()
    Image.new("RGB", (1024, 1024), "red").save(png, "PNG")
    data_url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    parts: list[dict[str, Any]] = [
        {"type": "image_url", "image_url": {"url": data_url}},
        {"type": "text", "text": "What colour is this picture?"},
    ]
    reply = _send_chat(client, [_user_message(parts)], _max_answer_tokens(max_model_len))
    return _to_result(reply, bool(re.search(r"\bred\b", reply.text, re.IGNORECASE)))


# Each takes the server's `max_model_len`. The likeliest to be fatal come last.
PROBES: dict[str, Callable[[Client, int], ProbeAnswer]] = {
    "chat": _probe_chat,
    "coding": _probe_coding,
    "json": _probe_json,
    "reasoning": _probe_reasoning,
    "agent": _probe_agent,
    "image": _probe_image,
    "tool-result": _probe_tool_result,
    "needles": _probe_needles,
}
