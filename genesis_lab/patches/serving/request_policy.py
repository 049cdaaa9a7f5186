"""P68, P69 and PN16: change a chat request by the length of its prompt."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number, switch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.serving import request_policy_demo

LONG = Tunable(
    "GENESIS_P68_P69_LONG_CTX_THRESHOLD_CHARS",
    "50000",
    "characters in all messages from which a prompt is long",
    number(int, 0, 10**9),
)
FORCE = Tunable("GENESIS_P68_FORCE", "0", "even for schemas that xgrammar refuses", switch)
SHORT = Tunable(
    "GENESIS_PN16_THRESHOLD_CHARS",
    "300",
    "characters in all messages below which a prompt may be trivial",
    number(int, 0, 10**9),
)
BUDGET = Tunable(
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
# Given the serving object, the request and the tunables. Says whether it changed the request.
Policy = Callable[[Any, Any, Mapping[str, Any]], bool]


def _parts(message: dict[str, Any]) -> list[Any]:
    content = message.get("content")
    if content is None or isinstance(content, str):
        return [content or ""]
    # pydantic can leave an iterator here, which would be empty for the next reader.
    parts = message["content"] = list(content)
    return parts


def _texts(request: Any) -> list[str | None]:
    """None for a part that is not text."""
    parts = [part for message in request.messages for part in _parts(message)]
    return [part if isinstance(part, str) else part.get("text") for part in parts]


def _has_format(request: Any) -> bool:
    wanted = request.response_format
    return bool(request.structured_outputs or (wanted and wanted.type != "text"))


def _is_long_with_tools(request: Any, settings: Mapping[str, Any]) -> bool:
    if not request.tools or request.tool_choice == "none":
        return False
    return bool(sum(len(text or "") for text in _texts(request)) >= settings[LONG.variable])


def force_call(_: Any, request: Any, settings: Mapping[str, Any]) -> bool:
    from vllm.v1.structured_output.backend_xgrammar import has_xgrammar_unsupported_json_features

    if request.tool_choice != "auto" or _has_format(request):
        return False
    if not _is_long_with_tools(request, settings):
        return False
    schemas = (tool.function.parameters or {} for tool in request.tools)
    if not settings[FORCE.variable] and any(map(has_xgrammar_unsupported_json_features, schemas)):
        return False
    request.tool_choice = "required"
    return True


def remind(_: Any, request: Any, settings: Mapping[str, Any]) -> bool:
    last = next((m for m in reversed(request.messages) if m.get("role") == "user"), None)
    if last is None or not _is_long_with_tools(request, settings):
        return False
    names = ", ".join(tool.function.name for tool in request.tools)
    reminder = (
        "\n\n[Reminder: to use a tool, write a <tool_call> block exactly as the system prompt "
        f"shows. Do not describe the call in prose. The tools are: {names}.]"
    )
    if isinstance(last.get("content"), list):
        last["content"].append({"type": "text", "text": reminder})
    else:
        last["content"] = (last.get("content") or "") + reminder
    return True


def think_less(chat: Any, request: Any, settings: Mapping[str, Any]) -> bool:
    asked = request.chat_template_kwargs or {}
    if "enable_thinking" in asked or request.reasoning_effort is not None:
        return False
    if request.thinking_token_budget is not None:
        return False
    if chat.default_chat_template_kwargs.get("enable_thinking") is False:
        return False
    texts = _texts(request)
    if not (request.tools or _has_format(request) or None in texts):
        words = [text for text in texts if text]
        short = sum(map(len, words)) < settings[SHORT.variable]
        if short and not any(map(_MATHS_OR_CODE.search, words)):
            request.chat_template_kwargs = {**asked, "enable_thinking": False}
            return True
    if settings[BUDGET.variable] and chat.parser_cls and chat.parser_cls.reasoning_parser_cls:
        request.thinking_token_budget = settings[BUDGET.variable]
        return True
    return False


def install(patch_id: str, policy: Policy, settings: Mapping[str, Any]) -> None:
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat

    @around(OpenAIServingChat, "_create_chat_completion")
    def apply(stock: Callable[..., Any], chat: Any, request: Any, *args: Any, **kw: Any) -> Any:
        if policy(chat, request, settings):
            engagement.count(patch_id)
        return stock(chat, request, *args, **kw)


_HOOK = "vllm.entrypoints.openai.chat_completion.serving:OpenAIServingChat._create_chat_completion"
_policy = functools.partial(
    Patch, applies=lambda _: True, counts="requests changed", depends_on=(_HOOK,), exact=False
)

PATCHES = (
    _policy(
        id="P68",
        name="force-call-on-long-prompt",
        flag="GENESIS_ENABLE_P68_AUTO_FORCE_TOOL",
        purpose=(
            "Genesis saw Qwen3 answer long prompts in prose when a tool call was due. This turns "
            "tool_choice auto into required on a long prompt. The model can then never give a "
            "final answer in prose, so an agent needs a tool that ends its task."
        ),
        applies_when="a long chat request has tools",
        install=functools.partial(install, "P68", force_call),
        depends_on=(
            _HOOK,
            "vllm.v1.structured_output.backend_xgrammar:has_xgrammar_unsupported_json_features",
        ),
        credit="Genesis",
        tunables=(LONG, FORCE),
        demo=request_policy_demo.long_prompt,
    ),
    _policy(
        id="P69",
        name="tool-reminder-on-long-prompt",
        flag="GENESIS_ENABLE_P69_LONG_CTX_TOOL_REMINDER",
        purpose=(
            "Instructions far back in a long prompt get ignored. This adds a reminder of Qwen's "
            "call format and the tools' names to the last user message. The next turn's prompt "
            "differs from there on, so that part misses the prefix cache."
        ),
        applies_when="a long chat request has tools",
        install=functools.partial(install, "P69", remind),
        credit="Genesis; Liu et al. 2023, Lost in the Middle",
        tunables=(LONG,),
        demo=request_policy_demo.long_prompt,
    ),
    _policy(
        id="PN16",
        name="skip-thinking-when-trivial",
        flag="GENESIS_ENABLE_PN16_LAZY_REASONER",
        purpose=(
            "A greeting pays for a think block too. Unless the client has chosen, this turns "
            "thinking off for a short prompt with no tools, schema, image or sign of maths or "
            "code, and can cap it for the rest. The words that it looks for are English."
        ),
        applies_when="the chat template has enable_thinking",
        install=functools.partial(install, "PN16", think_less),
        credit="Genesis",
        tunables=(SHORT, BUDGET),
        demo=request_policy_demo.short_prompts,
    ),
)
