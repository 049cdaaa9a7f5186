"""P61c, P27, PN56, P15 and P107, behind vLLM's own stream processor."""

import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from genesis_lab.overlay import engagement
from genesis_lab.patches.demos.replay import OPENED, TURN, Replay
from genesis_lab.patches.demos.replies import call
from genesis_lab.patches.qwen3 import cursor
from genesis_lab.patches.qwen3.adapter import CarefulParser
from genesis_lab.patches.qwen3.arguments import JsonArguments
from genesis_lab.patches.qwen3.reply import ReplyReader, Thinking
from genesis_lab.patches.qwen3.values import PythonValues

SCHEMA = {
    "type": "object",
    "properties": {
        "s": {"type": "string"},
        "t": {"type": "string"},
        "n": {"type": ["integer", "null"]},
    },
}
A, B = call("g", s="a"), call("g", s="b")
CALL_A, CALL_B = ["g", {"s": "a"}], ["g", {"s": "b"}]


def tools(schema=SCHEMA):
    return [{"type": "function", "function": {"name": "g", "parameters": schema}}]


def read_cases(name):
    lines = (Path(__file__).parent / "data" / f"parser-{name}.jsonl").read_text().splitlines()
    return [
        pytest.param(case, id=f"{number}-{case['kind']}")
        for number, case in enumerate(map(json.loads, lines))
    ]


def tidy(reply):
    return reply["reasoning"].strip(), reply["content"].strip(), reply["calls"]


@pytest.fixture
def patched(switch_on, monkeypatch):
    monkeypatch.setattr(CarefulParser, "values", CarefulParser.values)
    switch_on("P15", "P27", "PN56")
    return Replay()


def test_stock_streams_all_but_two_of_the_cases_wrong():
    """Those two go wrong when the reply is whole, or comes in one chunk."""
    stock, cases = Replay(), [case.values[0] for case in read_cases("cases")]
    right = [case["kind"] for case in cases if stock.gets_right(case)]
    assert right == ["text-after-call", "opener-leaks-in-one-chunk"]


@pytest.mark.parametrize("case", read_cases("cases") + read_cases("controls"))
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
    ],
    ids=range(11),
)
def test_whatever_a_string_holds_is_data(patched, value):
    got = patched.reply(f"</think>{call('g', s=value, t='last')}\n{B}", tools=tools())
    assert tidy(got) == ("", "", [["g", {"s": value, "t": "last"}], CALL_B])


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": ["string", "null"]}, "NONE", None),
        ({"type": ["string", "null"]}, "", ""),
        ({"type": ["string", "null"]}, "None of them", "None of them"),
        ({"type": ["string", "null"], "enum": ["none", None]}, "none", "none"),
        ({"type": "integer", "nullable": True}, " ", None),
        ({"type": "string"}, "[1]", "[1]"),
        ({"type": "boolean"}, "True", True),
        ({"type": "object"}, "{'a': (1, None), 'b': true}", {"a": [1, None], "b": True}),
        ({"type": ["array", "string"]}, "['a']", ["a"]),
        ({"type": "array"}, "[__import__('os')]", "[__import__('os')]"),
        ({"type": "array"}, "[1e999]", "[1e999]"),
        ({"type": "array"}, "[" * 3000, "[" * 3000),
        ({"anyOf": [{"$ref": "#/$defs/a~1b"}, {"type": "null"}]}, "7", 7),
        ({"$ref": "#/$defs/loop"}, "7", "7"),
        ({"$ref": "#/nowhere/0"}, "7", "7"),
        ({"const": 3}, "3", 3),
    ],
    ids=range(16),
)
def test_a_value_gets_its_schemas_type(patched, schema, text, value):
    definitions = {"a/b": {"type": "integer"}, "loop": {"$ref": "#/$defs/loop"}}
    whole = {"allOf": [{"properties": {"v": schema}}], "$defs": definitions}
    got = patched.reply("</think>" + call("g", v=text), tools=tools(whole))["calls"]
    assert json.dumps(got) == json.dumps([["g", {"v": value}]])


def test_without_p15_values_are_typed_as_stock_types_them(switch_on):
    switch_on("P61c")
    got = Replay().reply("</think>" + call("g", n="None") + call("g", n="2"), tools=tools())
    assert got["calls"] == [["g", {"n": "None"}], ["g", {"n": 2}]]


def test_it_counts_replies_and_retyped_values(patched):
    before = engagement.totals()
    patched.reply("</think>" + call("g", s="None", n="None"), tools=tools())
    assert [engagement.totals()[id_] - before.get(id_, 0) for id_ in ("P61c", "P15")] == [1, 1]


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
    assert not issubclass(Replay(tools="hermes").parser_class, CarefulParser)
    tools_only = Replay(reasoning=None).reply(f"A </think> tag.\n{A}", tools=tools())
    assert tidy(tools_only) == ("", "A </think> tag.", [CALL_A])


def test_reasoning_tokens_include_the_tags_that_it_quotes(patched):
    reasoning = "No <tool_call> or `</think>` here."
    parser, output = patched.start(tools=tools()), f"{reasoning}</think>{A}"
    list(patched.deltas(parser, output))
    count = parser.parser.count_reasoning_tokens(patched.tokenizer.encode(output))
    assert count == len(patched.tokenizer.encode(reasoning))


def test_prose_and_long_strings_stream_as_they_come(patched):
    words = "x" * 200
    output = f"{words}</think>{words}\n{call('g', s=words)}"
    deltas = list(filter(None, patched.deltas(patched.start(tools=tools()), output)))
    assert sum(bool(delta.reasoning) for delta in deltas) == 200
    assert sum(bool(delta.content) for delta in deltas) == 200
    assert sum(bool(delta.tool_calls) for delta in deltas) > 190


def read(pieces, thinking=Thinking.OPEN):
    reader = ReplyReader(thinking, lambda _, write: JsonArguments(PythonValues(SCHEMA), write))
    parts = [reader.read(piece, False) for piece in pieces] + [reader.read("", True)]
    calls = {}
    for one in (one for part in parts for one in part.calls):
        calls.setdefault(one.index, [one.name, ""])[1] += "".join(one.arguments)
    texts = ("".join(t for p in parts for t in getattr(p, k)) for k in ("reasoning", "content"))
    return *texts, list(calls.values())


TAGS = ["<tool_call>", "</tool_call>", "<function=g>", "</function>", "</parameter>", "</think>"]
TAGS += ["<parameter=s>", "<parameter=n>", "<think>", "<tool_call>\n<function=g>\n<parameter=s>"]
WORDS = ["\n", "\n", " ", "`", "```", "\n```\n", "~~~", "<", "</", "None", "a b", '"\\', "é", A]
SOUP = st.lists(st.sampled_from(TAGS + WORDS), max_size=30).map("".join)


@settings(max_examples=200)
@given(SOUP, st.lists(st.integers(0, 300), max_size=12), st.sampled_from(Thinking))
def test_the_result_is_the_same_however_the_stream_is_cut(text, cuts, thinking):
    whole, edges = read([text], thinking), [0, *sorted(cuts), None]
    assert read([text[a:b] for a, b in itertools.pairwise(edges)], thinking) == whole
    assert read(text, thinking) == whole
    assert all(isinstance(json.loads(arguments), dict) for _, arguments in whole[2])


@given(st.lists(st.sampled_from([w for w in TAGS + WORDS if "<function" not in w])).map("".join))
def test_an_answer_without_a_functions_name_arrives_whole(text):
    assert read(["</think>So" + text]) == ("", "So" + text, [])


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", "<tool_call> "),
        ("</think>", " "),
        ("</think>```\n", A),
        ("</think>", A.replace("</parameter>\n", "")),
        ("<tool_call><function=g><parameter=s>", "</function><parameter=x>"),
        ("<tool_call><function=g><parameter=n>", "12345"),
    ],
    ids=range(6),
)
def test_the_work_grows_in_step_with_the_text(monkeypatch, start, unit):
    """Work is the patterns tried, and the characters that the cursor copies."""
    work, sees, append = [], cursor.Cursor.sees, cursor.Cursor.append
    monkeypatch.setattr(cursor.Cursor, "sees", lambda *a: work.append(1) or sees(*a))
    monkeypatch.setattr(
        cursor.Cursor, "append", lambda c, text: append(c, text) or work.append(len(c._text))
    )

    def cost(repeats):
        work.clear()
        read(start + unit * repeats)
        return sum(work)

    assert cost(400) < 4.5 * cost(100)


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
