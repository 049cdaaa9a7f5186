"""P61c, P27 and PN56: what is a call and what is text, behind vLLM's own stream processor."""

import itertools
import json
from pathlib import Path

import pytest

from genesis_lab.patches.serving._qwen3.adapter import Qwen3Parser
from genesis_lab.patches.serving._replay import OPENED, TURN, Replay
from genesis_lab.patches.serving.qwen3_parser_demo import call
from tests.patches.serving.qwen3_calls import CALL_A, CALL_B, JSON_A, A, B, json_call, tidy, tools

CASE_FILES = ("cases", "controls", "worse-than-stock", "repairs")


def read_cases(name):
    lines = (Path(__file__).parent / "data" / f"parser-{name}.jsonl").read_text().splitlines()
    return [
        pytest.param(case, id=f"{number}-{case['kind']}")
        for number, case in enumerate(map(json.loads, lines))
    ]


def test_stock_streams_all_but_two_of_the_cases_wrong():
    """Those two go wrong when the reply is whole, or comes in one chunk."""
    stock, cases = Replay(), [case.values[0] for case in read_cases("cases")]
    right = [case["kind"] for case in cases if stock.gets_right(case)]
    assert right == ["text-after-call", "opener-leaks-in-one-chunk"]


@pytest.mark.parametrize("case", [case for name in CASE_FILES for case in read_cases(name)])
def test_the_catalogues_cases(patched, case):
    assert patched.gets_right(case)
    assert patched.gets_right(case, tool_choice="required")


@pytest.mark.parametrize(
    ("answer", "content", "calls"),
    [
        (f"Use `{A.replace(chr(10), '')}` so.", None, []),
        (f"~~~\n{A}\n~~~\nNo call.", None, []),
        (f"````md\n```\n{A}\n```\n````", None, []),
        (f"```\n{A}\n```\n{B}", f"```\n{A}\n```", [CALL_B]),
        (f"```python\nx = 1\n{A}", "```python\nx = 1", [CALL_A]),
        (f"A stray ` tick.\n{A}", "A stray ` tick.", [CALL_A]),
        ("<function=g>\nis how one begins.", None, []),
        ('<tool_call>\n{"name": "g"}\n</tool_call>', None, []),
        (f"Now.{A}", "Now.", [CALL_A]),
        ("<tool_call>\n<function=g>\n</function>\n</tool_call>", "", [["g", {}]]),
        (f"{A}\nAnd.\n{B}", "And.", [CALL_A, CALL_B]),
        (A.replace("</parameter>\n", "") + "\n" + B, "", [CALL_A, CALL_B]),
        (A.partition("</parameter>")[0] + B, "", [CALL_A, CALL_B]),
        (A.removesuffix("</tool_call>") + B.removeprefix("<tool_call>"), "", [CALL_A, CALL_B]),
        (A.replace("</parameter>\n</function>\n", "") + "\nDone.", "Done.", [CALL_A]),
        (
            call("g", s="a", t="b").replace("</parameter>\n", "", 1),
            "",
            [["g", {"s": "a", "t": "b"}]],
        ),
        (A.partition("ction>\n</tool_call>")[0], "", [CALL_A]),
        (A.partition("</parameter>")[0], "", [CALL_A]),
        (A.replace("=g>", '="g">'), "", [CALL_A]),
        ("Yes.<|im_start|>", "Yes.", []),
        ("\n</think>\nOnce.", "Once.", []),
    ],
    ids=range(21),
)
def test_odd_answers(patched, answer, content, calls):
    got = patched.reply(f"Hm.</think>{answer}", tools=tools())
    assert tidy(got) == ("Hm.", answer if content is None else content, calls)


def assert_read_as(replay, output, expected):
    assert tidy(replay.reply(output, tools=tools())) == expected
    assert tidy(replay.whole_reply(output, tools=tools(), tool_choice="required")) == expected


FRAGMENT = "<tool_call>\n<function=g>\n<parameter=s>"


@pytest.mark.parametrize(
    "example",
    [
        f"```xml\n{A}\n```".replace("\n", "\r\n"),
        f"1. ```xml\n   {A}\n   ```",
        f"See: ```xml\n{A}```",
        f"```{A}``` is one.",
        f"Use `{A}` so.",
        f"A stray `tick', then `{A}`.",
        f"Use `` {A} ``.",
        f"```\nUser: Go.\n\n{A}\n\nTool: Done.\n```\nAnd:\n```\nmake\n```",
        f"```markdown\n```xml\n<!-- so -->\n{A}\n```\n```",
        f"```\n{call('g', s='```')}\n```",
        f"```\n{A}\n```\nA stray:\n```",
        f"```\nSo:\n{A}\n```\n```python\nx = 1",
        f"~~~sh\nls\n```xml\n{A}\n```",
        f"```\n{FRAGMENT}\n...\n```",
        "Open with `<tool_call><function=g><parameter=s>` and end with </parameter> later.",
        f"```json\n{JSON_A}\n```",
    ],
    ids=itertools.count(),
)
def test_an_example_stays_text_and_the_call_after_it_is_made(patched, example):
    assert_read_as(patched, f"</think>{example}", ("", example, []))
    assert_read_as(patched, f"{example}\n</think>{example}\n\n{B}", (example, example, [CALL_B]))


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
    "written", [call("g", s="```"), json_call("g", {"s": "```"})], ids=["xml", "json"]
)
def test_stray_marks_hide_no_call(patched, before, written, after):
    expected = ("", (before + after).strip(), [["g", {"s": "```"}]])
    assert_read_as(patched, f"</think>{before}{written}{after}", expected)


@pytest.mark.parametrize("before", ["", "```python\nx = 1\n"])
@pytest.mark.parametrize(
    "value",
    [f"```\n{B}\n```\nMore", f"~~~xml\n{B}\n{B}\nMore", f"Use:\n{B}\n\n{B}\nMore"],
    ids=range(3),
)
def test_a_file_that_breaks_off_does_not_run_its_examples(patched, before, value):
    expected = ("", before.strip(), [["g", {"s": value}]])
    assert_read_as(patched, f"</think>{before}{FRAGMENT}\n{value}", expected)


@pytest.mark.parametrize(
    ("answer", "content", "calls"),
    [
        (f"Now.\n\n{A}\n{B}\nDone.", "Now.\nDone.", [CALL_A, CALL_B]),
        (f"Now.\n\n{A}Done.", "Now.\n\nDone.", [CALL_A]),
        (f"{A}\n{B}".replace("\n", "\r\n"), "", [CALL_A, CALL_B]),
        (A.replace("<parameter=", "< parameter = ").replace("</para", "</ para"), "", [CALL_A]),
        (A.replace("=g>\n", "=g>\nCalling it.\n"), "", [CALL_A]),
        (A.replace("</parameter>", "</parameter>\n# A note.") + f"\n{B}", "", [CALL_A, CALL_B]),
        (
            call("g", s="a", t="b").replace("</parameter>", "</parameter>,", 1),
            "",
            [["g", {"s": "a", "t": "b"}]],
        ),
        (f"Now. {JSON_A}\n{B}\nDone.", "Now. \nDone.", [CALL_A, CALL_B]),
        (JSON_A.removesuffix("</tool_call>"), "", [CALL_A]),
        (JSON_A.replace("arguments", "parameters"), "", [CALL_A]),
        (json_call("g", '{"s": "a"}'), "", [CALL_A]),
        (json_call("g", {"s": f'}}"\\{B}'}), "", [["g", {"s": f'}}"\\{B}'}]]),
        (JSON_A.replace('"a"', '"a\nb"'), "", [["g", {"s": "a\nb"}]]),
        (json_call("undeclared", {}), None, []),
        (json_call("undeclared", {"s": B.replace("\n", "")}), None, []),
        (json_call(["g"], {}), None, []),
        (json_call("g", ["a"]), None, []),
        (json_call("g", {"n": float("nan")}), None, []),
        (JSON_A.replace("}}", "},}"), None, []),
        (JSON_A.partition('a"}')[0], None, []),
        (JSON_A.replace("</tool_call>", "is how one begins."), None, []),
        (JSON_A.replace("}}", "}") + f"\n{B}", JSON_A.replace("}}", "}"), [CALL_B]),
    ],
    ids=itertools.count(),
)
def test_other_ways_to_write_a_call(patched, answer, content, calls):
    expected = ("", answer if content is None else content, calls)
    assert_read_as(patched, f"</think>{answer}", expected)


def test_a_json_body_is_typed_and_needs_no_arguments_where_there_are_no_parameters(patched):
    typed = patched.reply("</think>" + json_call("g", {"n": 5.0, "s": "None"}), tools=tools())
    assert json.dumps(typed["calls"]) == json.dumps([["g", {"n": 5, "s": "None"}]])
    bare = patched.reply('</think><tool_call>{"name": "g"}</tool_call>', tools=tools({}))
    assert bare["calls"] == [["g", {}]]


@pytest.mark.parametrize(
    "draft",
    [A.removeprefix("<tool_call>\n"), f"{JSON_A}\nOr so.", f"```\n{FRAGMENT}"],
    ids=range(3),
)
def test_a_draft_in_the_reasoning_is_no_call(patched, draft):
    assert_read_as(patched, f"{draft}\n</think>{B}", (draft, "", [CALL_B]))


@pytest.mark.parametrize(
    "value",
    [
        f"An example:\n{B}\nand no more.",
        f"{A}\n{B}",
        "Open with <parameter=t> first.",
        "<parameter=t>1</parameter> is one.",
        "End with </parameter></function></tool_call> always.",
        "one\n</parameter>\ntwo",
        "one\n</function>\n</tool_call>\ntwo",
        "</think> and <think> and <tool_call>",
        '\n\t"quoted" \\ é\n',
        "",
        "None",
        f"Use <parameter=x> so:\n{B}\nand no more.",
        f"```\n<parameter=x>\n```\n~~~\n{B}\n~~~",
        f"```\n</parameter>\n</function>\n</tool_call>\n```\n{B}",
        "```xml\n<tool_call>\n<function=g>\n<parameter=t>\n```",
        f"```\n{B.replace('</parameter>', '')}\n```",
        f"```\n{call('g', s=f'```{chr(10)}{B}{chr(10)}```')}\n```",
        json_call("g", {"s": "a"}),
        "one\r\ntwo\r",
    ],
    ids=itertools.count(),
)
def test_whatever_a_string_holds_is_data(patched, value):
    got = patched.reply(f"</think>{call('g', s=value, t='last')}\n{B}", tools=tools())
    assert tidy(got) == ("", "", [["g", {"s": value, "t": "last"}], CALL_B])


@pytest.mark.parametrize(
    ("prompt", "output", "reasoning", "content"),
    [
        (OPENED, "It ends at `</think>` so.</think>Yes.", "It ends at `</think>` so.", "Yes."),
        (OPENED, "<think>Hm.</think>Yes.", "Hm.", "Yes."),
        (OPENED, "```\nx</think>Yes.", "```\nx", "Yes."),
        (TURN, "Hm.</think>Yes.", "Hm.", "Yes."),
        (TURN, "Only an answer.", "", "Only an answer."),
        (f"<think>{TURN}", "The `<think>` tag.", "", "The `<think>` tag."),
        (f"{OPENED}</think>", "A <think> tag.", "", "A <think> tag."),
    ],
    ids=range(7),
)
def test_where_the_reasoning_is(patched, prompt, output, reasoning, content):
    assert tidy(patched.reply(output, prompt)) == (reasoning, content, [])


def test_the_requests_own_choices_hold(patched):
    output = f"Hm.</think>So.\n{A}"
    assert tidy(patched.reply(output)) == ("Hm.", f"So.\n{A}", [])
    assert tidy(patched.reply(output, tools=tools(), tool_choice="none")) == ("Hm.", "So.", [])
    hidden = patched.reply(output, tools=tools(), include_reasoning=False)
    assert tidy(hidden) == ("", "So.", [CALL_A])


def test_other_models_parsers_are_left_alone(patched):
    assert not issubclass(Replay(tools="hermes").parser_class, Qwen3Parser)
    tools_only = Replay(reasoning=None).reply(f"A </think> tag.\n{A}", tools=tools())
    assert tidy(tools_only) == ("", "A </think> tag.", [CALL_A])


def test_reasoning_tokens_include_the_tags_that_it_quotes(patched):
    reasoning = "No <tool_call> or `</think>` here."
    parser, output = patched.start(tools=tools()), f"{reasoning}</think>{A}"
    list(patched.deltas(parser, output))
    count = parser.parser.count_reasoning_tokens(patched.tokenizer.encode(output))
    assert count == len(patched.tokenizer.encode(reasoning))
