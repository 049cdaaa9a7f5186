"""P68, P69 and PN16, at the point where vLLM renders a request."""

import pytest

from genesis_lab.patches.serving.qwen3_parser_demo import TOOLS
from genesis_lab.patches.serving.request_policy_demo import request_at_renderer

LONG_PROMPT = "x" * 50_000
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


def test_p68_forces_a_call_from_the_threshold_on(switch_on):
    assert request_at_renderer(LONG_PROMPT, tools=TOOLS).tool_choice == "auto"
    switch_on("P68")
    assert request_at_renderer(LONG_PROMPT[1:], "x", tools=TOOLS).tool_choice == "required"
    assert request_at_renderer(LONG_PROMPT[1:], tools=TOOLS).tool_choice == "auto"
    assert request_at_renderer(LONG_PROMPT, tools=TOOLS, tool_choice="none").tool_choice == "none"
    as_json = request_at_renderer(LONG_PROMPT, tools=TOOLS, response_format={"type": "json_object"})
    assert as_json.tool_choice != "required"


@pytest.mark.parametrize(("force", "tool_choice"), [("0", "auto"), ("Yes", "required")])
def test_p68_skips_a_schema_that_the_grammar_refuses(switch_on, force, tool_choice):
    switch_on("P68", GENESIS_P68_FORCE=force)
    schema = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    assert request_at_renderer(LONG_PROMPT, tools=tools).tool_choice == tool_choice


def test_p69_reminds_in_the_last_user_message_only(switch_on):
    assert request_at_renderer(LONG_PROMPT, "Go.", tools=TOOLS).messages[1]["content"] == "Go."
    switch_on("P69", GENESIS_P68_P69_LONG_CTX_THRESHOLD_CHARS="10")
    first, last = request_at_renderer("0123456789", "Go.", tools=TOOLS).messages
    assert first["content"] == "0123456789"
    assert last["content"].startswith("Go.\n\n[Reminder") and "save_note" in last["content"]
    assert request_at_renderer("Go.", tools=TOOLS).messages[0]["content"] == "Go."
    assert request_at_renderer(LONG_PROMPT).messages[0]["content"] == LONG_PROMPT
    text = {"type": "text", "text": LONG_PROMPT}
    *kept, added = request_at_renderer([IMAGE, text], tools=TOOLS).messages[0]["content"]
    assert kept == [IMAGE, text] and "save_note" in added["text"]


@pytest.mark.parametrize(
    ("prompt", "request_fields", "thinks"),
    [
        ("Good morning!", {}, False),
        ("a" * 299, {"chat_template_kwargs": {"other": 1}}, False),
        ("a" * 300, {}, True),
        ("What is 17*23?", {}, True),
        ("Why does print(x) fail?", {}, True),
        ("Prove it.", {}, True),
        ([IMAGE], {}, True),
        ("Hi", {"tools": TOOLS}, True),
        ("Hi", {"response_format": {"type": "json_object"}}, True),
        ("Hi", {"reasoning_effort": "high"}, True),
        ("Hi", {"chat_template_kwargs": {"enable_thinking": True}}, True),
    ],
    ids=range(11),
)
def test_pn16_skips_thinking_only_when_trivial(switch_on, prompt, request_fields, thinks):
    def template_kwargs():
        return request_at_renderer(prompt, **request_fields).chat_template_kwargs or {}

    before = template_kwargs()
    assert before.get("enable_thinking", True)
    switch_on("PN16")
    assert template_kwargs() == (before if thinks else before | {"enable_thinking": False})


def test_pn16_caps_thinking_unless_the_client_or_server_has_chosen(switch_on):
    switch_on("PN16", GENESIS_PN16_MAX_THINKING_TOKENS="64")
    assert request_at_renderer("Prove it.").thinking_token_budget == 64
    assert request_at_renderer("Prove it.", thinking_token_budget=9).thinking_token_budget == 9
    thinking_off = {"enable_thinking": False}
    assert (
        request_at_renderer("Prove it.", server_defaults=thinking_off).thinking_token_budget is None
    )
