"""P68, P69 and PN16: change a chat request by the length of its prompt."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number, switch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.serving import request_policy_demo

if TYPE_CHECKING:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat

LONG_PROMPT_CHARS = Tunable(
    "GENESIS_P68_P69_LONG_CTX_THRESHOLD_CHARS",
    "50000",
    "characters in all messages from which a prompt is long",
    number(int, 0, 10**9),
)
FORCE = Tunable("GENESIS_P68_FORCE", "0", "even for schemas that xgrammar refuses", switch)
SHORT_PROMPT_CHARS = Tunable(
    "GENESIS_PN16_THRESHOLD_CHARS",
    "300",
    "characters in all messages below which a prompt may be trivial",
    number(int, 0, 10**9),
)
THINKING_BUDGET = Tunable(
    "GENESIS_PN16_MAX_THINKING_TOKENS",
    "0",
    "the most reasoning tokens for any other prompt; 0 is no limit",
    number(int, 0, 10**9),
)
_MATHS_OR_CODE = re.compile(
    r"[`{}\[\]=^$\\∑∫√≤≥÷]|\d\s*[-+*/x\u00d7%<>]\s*[\d(]|\w\(|step.by.step"
    r"|\b(?:solve|prove|derive|calculate|compute|equation|integral|derivative|probability|how many"
    r"|algorithm|function|code|script|debug|regex|sql|python|javascript|rust|def|import)\b",
    re.IGNORECASE,
)
# Takes the serving object, the request and the tunables. Returns whether it changed the request.
Policy = Callable[["OpenAIServingChat", "ChatCompletionRequest", Mapping[str, Any]], bool]


def _content_parts(message: dict[str, Any]) -> list[Any]:
    """Returns a message's content as a list of strings or typed parts."""
    content = message.get("content")
    if content is None or isinstance(content, str):
        return [content or ""]
    # pydantic can leave an iterator here, which would be empty for the next reader.
    parts = message["content"] = list(content)
    return parts


def _message_texts(request: ChatCompletionRequest) -> list[str | None]:
    """Returns the text of every part of every message, with None for a part that is not text."""
    parts = [part for message in request.messages for part in _content_parts(message)]
    return [part if isinstance(part, str) else part.get("text") for part in parts]


def _has_output_format(request: ChatCompletionRequest) -> bool:
    response_format = request.response_format
    return bool(request.structured_outputs or (response_format and response_format.type != "text"))


def _is_long_with_tools(request: ChatCompletionRequest, settings: Mapping[str, Any]) -> bool:
    if not request.tools or request.tool_choice == "none":
        return False
    num_chars = sum(len(text or "") for text in _message_texts(request))
    return bool(num_chars >= settings[LONG_PROMPT_CHARS.variable])


def force_tool_call(
    _: OpenAIServingChat, request: ChatCompletionRequest, settings: Mapping[str, Any]
) -> bool:
    """P68's policy: turns tool_choice "auto" into "required" on a long prompt."""
    from vllm.v1.structured_output.backend_xgrammar import has_xgrammar_unsupported_json_features

    if request.tool_choice != "auto" or _has_output_format(request):
        return False
    if not _is_long_with_tools(request, settings):
        return False
    schemas = (tool.function.parameters or {} for tool in request.tools)
    if not settings[FORCE.variable] and any(map(has_xgrammar_unsupported_json_features, schemas)):
        return False
    request.tool_choice = "required"
    return True


def add_tool_reminder(
    _: OpenAIServingChat, request: ChatCompletionRequest, settings: Mapping[str, Any]
) -> bool:
    """P69's policy: appends the call format and the tools' names to a long prompt."""
    user_messages = [message for message in request.messages if message.get("role") == "user"]
    if not user_messages or not _is_long_with_tools(request, settings):
        return False
    last_user_message = user_messages[-1]
    tool_names = ", ".join(tool.function.name for tool in request.tools)
    reminder = (
        "\n\n[Reminder: to use a tool, write a <tool_call> block exactly as the system prompt "
        f"shows. Do not describe the call in prose. The tools are: {tool_names}.]"
    )
    if isinstance(last_user_message.get("content"), list):
        last_user_message["content"].append({"type": "text", "text": reminder})
    else:
        last_user_message["content"] = (last_user_message.get("content") or "") + reminder
    return True


def limit_thinking(
    serving: OpenAIServingChat, request: ChatCompletionRequest, settings: Mapping[str, Any]
) -> bool:
    """PN16's policy: turns thinking off for a trivial prompt, and can cap it for any other."""
    template_kwargs = request.chat_template_kwargs or {}
    if "enable_thinking" in template_kwargs or request.reasoning_effort is not None:
        return False
    if request.thinking_token_budget is not None:
        return False
    if serving.default_chat_template_kwargs.get("enable_thinking") is False:
        return False
    texts = _message_texts(request)
    if not (request.tools or _has_output_format(request) or None in texts):
        nonempty_texts = [text for text in texts if text]
        is_short = sum(map(len, nonempty_texts)) < settings[SHORT_PROMPT_CHARS.variable]
        if is_short and not any(map(_MATHS_OR_CODE.search, nonempty_texts)):
            request.chat_template_kwargs = {**template_kwargs, "enable_thinking": False}
            return True
    has_reasoning_parser = serving.parser_cls and serving.parser_cls.reasoning_parser_cls
    if settings[THINKING_BUDGET.variable] and has_reasoning_parser:
        request.thinking_token_budget = settings[THINKING_BUDGET.variable]
        return True
    return False


def install(patch_id: str, policy: Policy, settings: Mapping[str, Any]) -> None:
    """Applies `policy` to each chat request before vLLM renders it."""
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat

    @around(OpenAIServingChat, "_create_chat_completion")
    def apply_policy(
        stock: Callable[..., Any],
        serving: OpenAIServingChat,
        request: ChatCompletionRequest,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if policy(serving, request, settings):
            engagement.count(patch_id)
        return stock(serving, request, *args, **kwargs)


_HOOK = "vllm.entrypoints.openai.chat_completion.serving:OpenAIServingChat._create_chat_completion"
_policy_patch = functools.partial(
    Patch, applies=lambda _: True, counts="requests changed", depends_on=(_HOOK,), exact=False
)

PATCHES = (
    _policy_patch(
        id="P68",
        name="force-call-on-long-prompt",
        flag="GENESIS_ENABLE_P68_AUTO_FORCE_TOOL",
        purpose=(
            "Genesis saw Qwen3 answer long prompts in prose when a tool call was due. This turns "
            "tool_choice auto into required on a long prompt. The model can then never give a "
            "final answer in prose, so an agent needs a tool that ends its task."
        ),
        applies_when="a long chat request has tools",
        install=functools.partial(install, "P68", force_tool_call),
        depends_on=(
            _HOOK,
            "vllm.v1.structured_output.backend_xgrammar:has_xgrammar_unsupported_json_features",
        ),
        credit="Genesis",
        tunables=(LONG_PROMPT_CHARS, FORCE),
        demo=request_policy_demo.show_long_prompt,
    ),
    _policy_patch(
        id="P69",
        name="tool-reminder-on-long-prompt",
        flag="GENESIS_ENABLE_P69_LONG_CTX_TOOL_REMINDER",
        purpose=(
            "Instructions far back in a long prompt get ignored. This adds a reminder of Qwen's "
            "call format and the tools' names to the last user message. The next turn's prompt "
            "differs from there on, so that part misses the prefix cache."
        ),
        applies_when="a long chat request has tools",
        install=functools.partial(install, "P69", add_tool_reminder),
        credit="Genesis; Liu et al. 2023, Lost in the Middle",
        tunables=(LONG_PROMPT_CHARS,),
        demo=request_policy_demo.show_long_prompt,
    ),
    _policy_patch(
        id="PN16",
        name="skip-thinking-when-trivial",
        flag="GENESIS_ENABLE_PN16_LAZY_REASONER",
        purpose=(
            "A greeting pays for a think block too. Unless the client has chosen, this turns "
            "thinking off for a short prompt with no tools, schema, image or sign of maths or "
            "code, and can cap it for the rest. The words that it looks for are English."
        ),
        applies_when="the chat template has enable_thinking",
        install=functools.partial(install, "PN16", limit_thinking),
        credit="Genesis",
        tunables=(SHORT_PROMPT_CHARS, THINKING_BUDGET),
        demo=request_policy_demo.show_short_prompts,
    ),
)
