"""P107: a turn that stops just as a tool call begins becomes an error that the client can retry."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.serving import empty_turn_demo

if TYPE_CHECKING:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

# Only the end of the content decides, so only that much of a stream is kept.
TAIL_CHARACTERS = 256
TAIL_WHITESPACE = 16
_TRAILING_CALL_TAG = re.compile(r"(?:^|\n)\s*<tool_call>\s*(?:<[\w=.-]*)?\s*$")


def _raise_if_empty_turn(
    request: ChatCompletionRequest, finish_reason: str | None, has_reasoning: bool, content: str
) -> None:
    """Raises a retryable error if a choice without calls has no answer, or ends in a call tag."""
    from vllm.exceptions import RetryableRequestError

    # With stop words of its own, the client may have meant the turn to end here.
    may_call_tools = request.tools and request.tool_choice != "none"
    if not may_call_tools or finish_reason != "stop" or request.stop or request.stop_token_ids:
        return
    is_unanswered = not content.strip() and (has_reasoning or not request.include_reasoning)
    if is_unanswered or _TRAILING_CALL_TAG.search(content.rstrip()[-TAIL_CHARACTERS:]):
        engagement.count("P107")
        raise RetryableRequestError(
            "The model ended its turn with neither an answer nor a tool call. Please retry."
        )


def install(_: Mapping[str, Any]) -> None:
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
    from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor

    @around(ChatStreamProcessor, "step")
    def check_stream(
        stock: Callable[..., Any], processor: ChatStreamProcessor, *args: Any, **kwargs: Any
    ) -> Any:
        step = stock(processor, *args, **kwargs)
        has_reasoning, tail = getattr(processor, "genesis_streamed", (False, ""))
        if step.delta:
            has_reasoning = has_reasoning or bool((step.delta.reasoning or "").strip())
            tail += step.delta.content or ""
            # Trailing white space is cut by itself, so that it cannot push the last words out.
            words = tail.rstrip()
            whitespace = tail[len(words) :]
            kept_tail = words[-TAIL_CHARACTERS:] + whitespace[-TAIL_WHITESPACE:]
            processor.genesis_streamed = (has_reasoning, kept_tail)
        if not processor.tools_streamed:
            _raise_if_empty_turn(processor.request, step.finish_reason, has_reasoning, tail)
        return step

    @around(OpenAIServingChat, "chat_completion_full_generator")
    async def check_whole(
        stock: Callable[..., Awaitable[Any]],
        serving: OpenAIServingChat,
        request: ChatCompletionRequest,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        response = await stock(serving, request, *args, **kwargs)
        for choice in getattr(response, "choices", ()):
            message = choice.message
            if not message.tool_calls:
                has_reasoning = bool((message.reasoning or "").strip())
                _raise_if_empty_turn(
                    request, choice.finish_reason, has_reasoning, message.content or ""
                )
        return response


PATCHES = (
    Patch(
        id="P107",
        name="detect-stop-at-call",
        flag="GENESIS_ENABLE_P107_MTP_TRUNCATION_DETECTOR",
        purpose=(
            "A model now and then ends its turn just as a tool call begins, and an agent takes the "
            "empty reply for its answer. For a chat request with tools, this turns that into "
            "error 503, which clients retry."
        ),
        applies_when="a reasoning parser is on",
        applies=lambda engine: engine.reasoning_parser is not None,
        install=install,
        counts="turns refused",
        depends_on=(
            "vllm.entrypoints.openai.chat_completion.stream_processor:ChatStreamProcessor.step",
            "vllm.entrypoints.openai.chat_completion.serving:"
            "OpenAIServingChat.chat_completion_full_generator",
        ),
        credit="Genesis; vllm#41467",
        demo=empty_turn_demo.show_stop_at_call,
    ),
)
