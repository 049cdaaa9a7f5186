"""What reaches the chat template for a given request."""

import asyncio
import json
from types import SimpleNamespace
from typing import Any

from genesis_lab.patches.serving.qwen3_parser_demo import TOOLS


class _Reached(Exception):
    pass


def as_rendered(*contents: Any, server_defaults: Any = None, **fields: Any) -> Any:
    """The request as vLLM's chat endpoint hands it to the renderer."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat

    def stop(request: Any) -> None:
        raise _Reached(request)

    chat = SimpleNamespace(
        renderer=SimpleNamespace(tokenizer=object()),
        parser_cls=SimpleNamespace(reasoning_parser_cls=object),
        default_chat_template_kwargs=server_defaults or {},
        _effective_chat_template_kwargs=stop,
    )
    messages = [{"role": "user", "content": content} for content in contents]
    request = ChatCompletionRequest(messages=messages, **fields)
    try:
        asyncio.run(OpenAIServingChat._create_chat_completion(chat, request))
    except _Reached as reached:
        return reached.args[0]
    raise AssertionError("vLLM no longer renders a request in this way")


def long_prompt() -> str:
    request = as_rendered("Some notes. " * 5000, "Save them.", tools=TOOLS)
    last = json.dumps(request.messages[-1]["content"])
    return f"A long prompt with tools has tool_choice={request.tool_choice} and ends {last}"


def short_prompts() -> str:
    return "\n".join(
        f"{prompt!r} is rendered with {as_rendered(prompt).chat_template_kwargs or 'thinking'}"
        for prompt in ("Good morning!", "What is 17 * 23?")
    )
