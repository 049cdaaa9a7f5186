"""P107: a turn that stops just as a tool call begins becomes an error that the client can retry."""

import functools
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.serving import qwen3_parser_demo

# Only the end of the content decides, so only that much of a stream is kept.
TAIL_CHARACTERS = 256
_OPENER_ALONE = re.compile(r"(?:^|\n)\s*<tool_call>\s*(?:<[\w=.-]*)?\s*$")


def _check(request: Any, finish_reason: str | None, reasoned: bool, content: str) -> None:
    """For a choice without calls."""
    from vllm.exceptions import RetryableRequestError

    # With stop words of its own, the client may have meant the turn to end here.
    watched = request.tools and request.tool_choice != "none"
    if not watched or finish_reason != "stop" or request.stop or request.stop_token_ids:
        return
    unanswered = not content.strip() and (reasoned or not request.include_reasoning)
    if unanswered or _OPENER_ALONE.search(content.rstrip()[-TAIL_CHARACTERS:]):
        engagement.count("P107")
        raise RetryableRequestError(
            "The model ended its turn with neither an answer nor a tool call. Please retry."
        )


def install(_: Mapping[str, Any]) -> None:
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
    from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor

    @around(ChatStreamProcessor, "step")
    def check_stream(stock: Callable[..., Any], choice: Any, *args: Any, **kwargs: Any) -> Any:
        step = stock(choice, *args, **kwargs)
        reasoned, tail = getattr(choice, "genesis_said", (False, ""))
        if step.delta:
            reasoned = reasoned or bool((step.delta.reasoning or "").strip())
            tail += step.delta.content or ""
            # Blank text must not push the last words out.
            words = tail.rstrip()
            choice.genesis_said = reasoned, words[-TAIL_CHARACTERS:] + tail[len(words) :][-16:]
        if not choice.tools_streamed:
            _check(choice.request, step.finish_reason, reasoned, tail)
        return step

    @around(OpenAIServingChat, "chat_completion_full_generator")
    async def check_whole(
        stock: Callable[..., Awaitable[Any]], chat: Any, request: Any, *args: Any, **kwargs: Any
    ) -> Any:
        response = await stock(chat, request, *args, **kwargs)
        for choice in getattr(response, "choices", ()):
            if not (message := choice.message).tool_calls:
                reasoned = bool((message.reasoning or "").strip())
                _check(request, choice.finish_reason, reasoned, message.content or "")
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
        demo=functools.partial(qwen3_parser_demo.show, qwen3_parser_demo.STOPPED_AT_CALL),
    ),
)
