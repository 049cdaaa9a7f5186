"""P61c, P27 and PN56: what is a call and what is text, behind vLLM's own stream processor."""

import itertools
import json
from pathlib import Path

import pytest

from genesis_lab.patches.serving._qwen3.adapter import Qwen3Parser
from genesis_lab.patches.serving._replay import ASSISTANT_TURN, THINKING_PROMPT, Replay
from genesis_lab.patches.serving.qwen3_parser_demo import format_call
from tests.patches.serving.qwen3_calls import (
    JSON_A,
    PARSED_A,
    PARSED_B,
    XML_A,
    XML_B,
    format_json_call,
    stripped,
    tools,
)

CASE_FILES = ("cases", "controls", "worse-than-stock", "repairs")


def read_cases(name):
    lines = (Path(__file__).parent / "data" / f"parser-{name}.jsonl").read_text().splitlines()
    return [
        pytest.param(case, id=f"{number}-{case['kind']}")
        for number, case in enumerate(map(json.loads, lines))
    ]


def test_stock_streams_all_but_two_of_the_cases_wrong():
    """Those two go wrong when the reply is whole, or comes in one chunk."""
    stock = Replay()
    cases = [case.values[0] for case in read_cases("cases")]
    passed = [case["kind"] for case in cases if stock.passes_case(case)]
    assert passed == ["text-after-call", "opener-leaks-in-one-chunk"]


@pytest.mark.parametrize("case", [case for name in CASE_FILES for case in read_cases(name)])
def test_the_catalogues_cases(patched_replay, case):
    assert patched_replay.passes_case(case)
    assert patched_replay.passes_case(case, tool_choice="required")


@pytest.mark.parametrize(
    ("answer", "content", "calls"),
    [
        (f"Use `{XML_A.replace(chr(10), '')}` so.", None, []),
        (f"~~~\n{XML_A}\n~~~\nNo call.", None, []),
        (f"````md\n```\n{XML_A}\n```\n````", None, []),
        (f"```\n{XML_A}\n```\n{XML_B}", f"```\n{XML_A}\n```", [PARSED_B]),
        (f"```python\nx = 1\n{XML_A}", "```python\nx = 1", [PARSED_A]),
        (f"A stray ` tick.\n{XML_A}", "A stray ` tick.", [PARSED_A]),
        ("<function=g>\nis how one begins.", None, []),
        ('<tool_call>\n{"name": "g"}\n</tool_call>', None, []),
        (f"Now.{XML_A}", "Now.", [PARSED_A]),
        ("<tool_call>\n<function=g>\n</function>\n</tool_call>", "", [["g", {}]]),
        (f"{XML_A}\nAnd.\n{XML_B}", "And.", [PARSED_A, PARSED_B]),
        (XML_A.replace("</parameter>\n", "") + "\n" + XML_B, "", [PARSED_A, PARSED_B]),
        (XML_A.partition("</parameter>")[0] + XML_B, "", [PARSED_A, PARSED_B]),
        (
            XML_A.removesuffix("</tool_call>") + XML_B.removeprefix("<tool_call>"),
            "",
            [PARSED_A, PARSED_B],
        ),
        (XML_A.replace("</parameter>\n</function>\n", "") + "\nDone.", "Done.", [PARSED_A]),
        (
            format_call("g", s="a", t="b").replace("</parameter>\n", "", 1),
            "",
            [["g", {"s": "a", "t": "b"}]],
        ),
        (XML_A.partition("ction>\n</tool_call>")[0], "", [PARSED_A]),
        (XML_A.partition("</parameter>")[0], "", [PARSED_A]),
        (XML_A.replace("=g>", '="g">'), "", [PARSED_A]),
        ("Yes.<|im_start|>", "Yes.", []),
        ("\n</think>\nOnce.", "Once.", []),
    ],
    ids=range(21),
)
def test_malformed_and_quoted_calls(patched_replay, answer, content, calls):
    """A `content` of None means that the whole answer stays text."""
    actual = patched_replay.streamed_reply(f"Hm.</think>{answer}", tools=tools())
    assert stripped(actual) == ("Hm.", answer if content is None else content, calls)


def assert_parsed_as(replay, output, expected):
    """Asserts the reasoning, content and calls of an output, both streamed and whole."""
    assert stripped(replay.streamed_reply(output, tools=tools())) == expected
    assert stripped(replay.whole_reply(output, tools=tools(), tool_choice="required")) == expected


FRAGMENT = "<tool_call>\n<function=g>\n<parameter=s>"


@pytest.mark.parametrize(
    "example",
    [
        f"```xml\n{XML_A}\n```".replace("\n", "\r\n"),
        f"1. ```xml\n   {XML_A}\n   ```",
        f"See: ```xml\n{XML_A}```",
        f"```{XML_A}``` is one.",
        f"Use `{XML_A}` so.",
        f"A stray `tick', then `{XML_A}`.",
        f"Use `` {XML_A} ``.",
        f"```\nUser: Go.\n\n{XML_A}\n\nTool: Done.\n```\nAnd:\n```\nmake\n```",
        f"```markdown\n```xml\n<!-- so -->\n{XML_A}\n```\n```",
        f"```\n{format_call('g', s='```')}\n```",
        f"```\n{XML_A}\n```\nA stray:\n```",
        f"```\nSo:\n{XML_A}\n```\n```python\nx = 1",
        f"~~~sh\nls\n```xml\n{XML_A}\n```",
        f"```\n{FRAGMENT}\n...\n```",
        "Open with `<tool_call><function=g><parameter=s>` and end with </parameter> later.",
        f"```json\n{JSON_A}\n```",
    ],
    ids=itertools.count(),
)
def test_an_example_stays_text_and_the_call_after_it_is_made(patched_replay, example):
    assert_parsed_as(patched_replay, f"</think>{example}", ("", example, []))
    assert_parsed_as(
        patched_replay, f"{example}\n</think>{example}\n\n{XML_B}", (example, example, [PARSED_B])
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("```python\nx = 1\n", "\nThen:\n```\nmake\n```"),
        ("```python\nx = 1\n", "\n```sh\nmake"),
        ("x = 1\n```\n", "\nThen:\n```\nmake\n```"),
        ("```sh\nmake\n```", "\n```\nmake\n```"),
        ("Title\n~~~~~\n", "\nOther\n~~~~~"),
        ("  f(x)\n  ~~~~\n", "\n  g(x)\n  ~~~~"),
        ("Here:\n    for x in y:\n             ~~~\n", "\n    if y:\n    ~~~"),
        ("No target `all'. ", " Nor `./run'."),
        ("No target `all'. ", " Run `make`."),
        ("One `", ""),
    ],
    ids=itertools.count(),
)
@pytest.mark.parametrize(
    "call_text",
    [format_call("g", s="```"), format_json_call("g", {"s": "```"})],
    ids=["xml", "json"],
)
def test_stray_marks_hide_no_call(patched_replay, before, call_text, after):
    expected = ("", (before + after).strip(), [["g", {"s": "```"}]])
    assert_parsed_as(patched_replay, f"</think>{before}{call_text}{after}", expected)


@pytest.mark.parametrize("before", ["", "```python\nx = 1\n"])
@pytest.mark.parametrize(
    "value",
    [
        f"```\n{XML_B}\n```\nMore",
        f"~~~xml\n{XML_B}\n{XML_B}\nMore",
        f"Use:\n{XML_B}\n\n{XML_B}\nMore",
    ],
    ids=range(3),
)
def test_a_file_that_breaks_off_does_not_run_its_examples(patched_replay, before, value):
    expected = ("", before.strip(), [["g", {"s": value}]])
    assert_parsed_as(patched_replay, f"</think>{before}{FRAGMENT}\n{value}", expected)


@pytest.mark.parametrize(
    ("answer", "content", "calls"),
    [
        (f"Now.\n\n{XML_A}\n{XML_B}\nDone.", "Now.\nDone.", [PARSED_A, PARSED_B]),
        (f"Now.\n\n{XML_A}Done.", "Now.\n\nDone.", [PARSED_A]),
        (f"{XML_A}\n{XML_B}".replace("\n", "\r\n"), "", [PARSED_A, PARSED_B]),
        (
            XML_A.replace("<parameter=", "< parameter = ").replace("</para", "</ para"),
            "",
            [PARSED_A],
        ),
        (XML_A.replace("=g>\n", "=g>\nCalling it.\n"), "", [PARSED_A]),
        (
            XML_A.replace("</parameter>", "</parameter>\n# A note.") + f"\n{XML_B}",
            "",
            [PARSED_A, PARSED_B],
        ),
        (
            format_call("g", s="a", t="b").replace("</parameter>", "</parameter>,", 1),
            "",
            [["g", {"s": "a", "t": "b"}]],
        ),
        (f"Now. {JSON_A}\n{XML_B}\nDone.", "Now. \nDone.", [PARSED_A, PARSED_B]),
        (JSON_A.removesuffix("</tool_call>"), "", [PARSED_A]),
        (JSON_A.replace("arguments", "parameters"), "", [PARSED_A]),
        (format_json_call("g", '{"s": "a"}'), "", [PARSED_A]),
        (format_json_call("g", {"s": f'}}"\\{XML_B}'}), "", [["g", {"s": f'}}"\\{XML_B}'}]]),
        (JSON_A.replace('"a"', '"a\nb"'), "", [["g", {"s": "a\nb"}]]),
        (format_json_call("undeclared", {}), None, []),
        (format_json_call("undeclared", {"s": XML_B.replace("\n", "")}), None, []),
        (format_json_call(["g"], {}), None, []),
        (format_json_call("g", ["a"]), None, []),
        (format_json_call("g", {"n": float("nan")}), None, []),
        (JSON_A.replace("}}", "},}"), None, []),
        (JSON_A.partition('a"}')[0], None, []),
        (JSON_A.replace("</tool_call>", "is how one begins."), None, []),
        (JSON_A.replace("}}", "}") + f"\n{XML_B}", JSON_A.replace("}}", "}"), [PARSED_B]),
    ],
    ids=itertools.count(),
)
def test_other_ways_to_write_a_call(patched_replay, answer, content, calls):
    expected = ("", answer if content is None else content, calls)
    assert_parsed_as(patched_replay, f"</think>{answer}", expected)


def test_a_json_body_is_typed_and_needs_no_arguments_where_there_are_no_parameters(patched_replay):
    typed = patched_replay.streamed_reply(
        "</think>" + format_json_call("g", {"n": 5.0, "s": "None"}), tools=tools()
    )
    assert json.dumps(typed["calls"]) == json.dumps([["g", {"n": 5, "s": "None"}]])
    bare = patched_replay.streamed_reply(
        '</think><tool_call>{"name": "g"}</tool_call>', tools=tools({})
    )
    assert bare["calls"] == [["g", {}]]


@pytest.mark.parametrize(
    "draft",
    [XML_A.removeprefix("<tool_call>\n"), f"{JSON_A}\nOr so.", f"```\n{FRAGMENT}"],
    ids=range(3),
)
def test_a_draft_in_the_reasoning_is_no_call(patched_replay, draft):
    assert_parsed_as(patched_replay, f"{draft}\n</think>{XML_B}", (draft, "", [PARSED_B]))


@pytest.mark.parametrize(
    "value",
    [
        f"An example:\n{XML_B}\nand no more.",
        f"{XML_A}\n{XML_B}",
        "Open with <parameter=t> first.",
        "<parameter=t>1</parameter> is one.",
        "End with </parameter></function></tool_call> always.",
        "one\n</parameter>\ntwo",
        "one\n</function>\n</tool_call>\ntwo",
        "</think> and <think> and <tool_call>",
        '\n\t"quoted" \\ é\n',
        "",
        "None",
        f"Use <parameter=x> so:\n{XML_B}\nand no more.",
        f"```\n<parameter=x>\n```\n~~~\n{XML_B}\n~~~",
        f"```\n</parameter>\n</function>\n</tool_call>\n```\n{XML_B}",
        "```xml\n<tool_call>\n<function=g>\n<parameter=t>\n```",
        f"```\n{XML_B.replace('</parameter>', '')}\n```",
        f"```\n{format_call('g', s=f'```{chr(10)}{XML_B}{chr(10)}```')}\n```",
        format_json_call("g", {"s": "a"}),
        "one\r\ntwo\r",
    ],
    ids=itertools.count(),
)
def test_markup_inside_a_string_value_is_data(patched_replay, value):
    actual = patched_replay.streamed_reply(
        f"</think>{format_call('g', s=value, t='last')}\n{XML_B}", tools=tools()
    )
    assert stripped(actual) == ("", "", [["g", {"s": value, "t": "last"}], PARSED_B])


@pytest.mark.parametrize(
    ("prompt", "output", "reasoning", "content"),
    [
        (
            THINKING_PROMPT,
            "It ends at `</think>` so.</think>Yes.",
            "It ends at `</think>` so.",
            "Yes.",
        ),
        (THINKING_PROMPT, "<think>Hm.</think>Yes.", "Hm.", "Yes."),
        (THINKING_PROMPT, "```\nx</think>Yes.", "```\nx", "Yes."),
        (ASSISTANT_TURN, "Hm.</think>Yes.", "Hm.", "Yes."),
        (ASSISTANT_TURN, "Only an answer.", "", "Only an answer."),
        (f"<think>{ASSISTANT_TURN}", "The `<think>` tag.", "", "The `<think>` tag."),
        (f"{THINKING_PROMPT}</think>", "A <think> tag.", "", "A <think> tag."),
    ],
    ids=range(7),
)
def test_reasoning_is_split_from_content(patched_replay, prompt, output, reasoning, content):
    assert stripped(patched_replay.streamed_reply(output, prompt)) == (reasoning, content, [])


def test_tool_choice_and_include_reasoning_are_respected(patched_replay):
    output = f"Hm.</think>So.\n{XML_A}"
    assert stripped(patched_replay.streamed_reply(output)) == ("Hm.", f"So.\n{XML_A}", [])
    assert stripped(patched_replay.streamed_reply(output, tools=tools(), tool_choice="none")) == (
        "Hm.",
        "So.",
        [],
    )
    hidden = patched_replay.streamed_reply(output, tools=tools(), include_reasoning=False)
    assert stripped(hidden) == ("", "So.", [PARSED_A])


def test_other_models_parsers_are_left_alone(patched_replay):
    assert not issubclass(Replay(tool_parser="hermes").parser_class, Qwen3Parser)
    tools_only = Replay(reasoning_parser=None).streamed_reply(
        f"A </think> tag.\n{XML_A}", tools=tools()
    )
    assert stripped(tools_only) == ("", "A </think> tag.", [PARSED_A])


def test_reasoning_tokens_include_the_tags_that_it_quotes(patched_replay):
    reasoning = "No <tool_call> or `</think>` here."
    processor = patched_replay.start_request(tools=tools())
    output = f"{reasoning}</think>{XML_A}"
    list(patched_replay.deltas(processor, output))
    count = processor.parser.count_reasoning_tokens(patched_replay.tokenizer.encode(output))
    assert count == len(patched_replay.tokenizer.encode(reasoning))
