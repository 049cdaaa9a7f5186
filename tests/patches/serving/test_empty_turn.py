"""P107: a turn that ends with neither an answer nor a tool call is refused."""

import pytest

from tests.patches.serving.qwen3_calls import XML_A, tools


@pytest.mark.parametrize(
    ("output", "request_fields", "refused"),
    [
        ("Hm.</think>", {}, True),
        ("Hm.", {"include_reasoning": False}, True),
        ("Hm.</think>Looking.\n<tool_call>\n<func" + " " * 300, {}, True),
        ("Hm.</think>They start with <tool_call>", {}, False),
        (f"Hm.</think>{XML_A}", {}, False),
        ("Hm.</think>Yes." + " " * 300, {}, False),
        ("Hm.</think>", {"tool_choice": "none"}, False),
        ("Hm.</think>", {"stop": ["Observation"]}, False),
    ],
    ids=range(8),
)
def test_p107_refuses_only_an_empty_turn(
    patched_replay, switch_on, output, request_fields, refused
):
    assert "error" not in patched_replay.streamed_reply(output, tools=tools(), **request_fields)
    switch_on("P107")
    assert (
        patched_replay.streamed_reply(output, tools=tools(), **request_fields) == {"error": 503}
    ) == refused
    assert "error" not in patched_replay.streamed_reply(output)
