"""P107: a turn that stopped short is refused."""

import pytest

from tests.patches.serving.qwen3_calls import A, tools


@pytest.mark.parametrize(
    ("output", "fields", "refused"),
    [
        ("Hm.</think>", {}, True),
        ("Hm.", {"include_reasoning": False}, True),
        ("Hm.</think>Looking.\n<tool_call>\n<func" + " " * 300, {}, True),
        ("Hm.</think>They start with <tool_call>", {}, False),
        (f"Hm.</think>{A}", {}, False),
        ("Hm.</think>Yes." + " " * 300, {}, False),
        ("Hm.</think>", {"tool_choice": "none"}, False),
        ("Hm.</think>", {"stop": ["Observation"]}, False),
    ],
    ids=range(8),
)
def test_p107_refuses_only_a_turn_that_stopped_short(patched, switch_on, output, fields, refused):
    assert "error" not in patched.reply(output, tools=tools(), **fields)
    switch_on("P107")
    assert (patched.reply(output, tools=tools(), **fields) == {"error": 503}) == refused
    assert "error" not in patched.reply(output)
