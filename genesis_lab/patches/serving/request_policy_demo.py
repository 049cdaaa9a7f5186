"""Shows what reaches the chat template for a given request, which P68, P69 and PN16 change."""

from __future__ import annotations

import asyncio
import json
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from genesis_lab.patches.serving.qwen3_parser_demo import TOOLS

if TYPE_CHECKING:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest


class _RendererReached(Exception):
    """Stops the endpoint where it would render the request."""

    def __init__(self, request: ChatCompletionRequest) -> None:
        self.request = request


def request_at_renderer(
    *contents: str | list[dict[str, Any]],
    server_defaults: dict[str, Any] | None = None,
    **request_fields: Any,
) -> ChatCompletionRequest:
    """Returns a request of these user messages as vLLM's chat endpoint hands it to the renderer."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat

    def stop_at_renderer(request: ChatCompletionRequest) -> None:
        raise _RendererReached(request)

    serving = SimpleNamespace(
        renderer=SimpleNamespace(tokenizer=object()),
        parser_cls=SimpleNamespace(reasoning_parser_cls=object),
        default_chat_template_kwargs=server_defaults or {},
        _effective_chat_template_kwargs=stop_at_renderer,
    )
    messages = [{"role": "user", "content": content} for content in contents]
    request = ChatCompletionRequest(messages=messages, **request_fields)
    try:
        asyncio.run(OpenAIServingChat._create_chat_completion(serving, request))
    except _RendererReached as reached:
        return reached.request
    raise AssertionError("vLLM no longer renders a request in this way")


def show_long_prompt() -> str:
    request = request_at_renderer("Some notes. " * 5000, "Save them.", tools=TOOLS)
    last_message = json.dumps(request.messages[-1]["content"])
    return f"A long prompt with tools has tool_choice={request.tool_choice} and ends {last_message}"


def show_short_prompts() -> str:
    lines = []
    for prompt in ("Good morning!", "What is 17 * 23?"):
        template_kwargs = request_at_renderer(prompt).chat_template_kwargs
        lines.append(f"{prompt!r} is rendered with {template_kwargs or 'thinking'}")
    return "\n".join(lines)
