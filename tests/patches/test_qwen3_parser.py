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
CASE_FILES = ("cases", "controls", "worse-than-stock", "repairs")


def tools(schema=SCHEMA):
    return [{"type": "function", "function": {"name": "g", "parameters": schema}}]


def json_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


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


JSON_A = json_call("g", {"s": "a"})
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
    ("schema", "text", "value"),
    [
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "NONE", "NONE"),
        ({"type": "string", "nullable": True}, "none", "none"),
        ({"type": ["integer", "null"]}, "none", None),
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
        ({"type": "str"}, "123", "123"),
        ({"type": ["array", "string"]}, "1, 2", "1, 2"),
        ({"type": "integer"}, "-5.00", -5),
        ({"type": "int"}, "1e3", 1000),
        ({"type": ["integer", "null"]}, " 5. ", 5),
        ({"type": "integer"}, "9007199254740993.0", 9007199254740993),
        ({"type": "integer"}, "5.5", 5.5),
        ({"type": "integer"}, "1e999", "1e999"),
        ({"type": ["integer", "string"]}, "5.0", "5.0"),
        ({"type": "array", "items": {"$ref": "#/$defs/a~1b"}}, "[1.0, 2.5]", [1, 2.5]),
        ({"type": "array", "items": {"type": "number"}}, "[1.0]", [1.0]),
        ({"type": "array", "prefixItems": [{"type": "integer"}]}, "[1.0, 2.0]", [1, 2.0]),
        (SCHEMA, '{"n": 1.0, "x": 1.0}', {"n": 1, "x": 1.0}),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, '{"a": 1.0}', {"a": 1}),
        ({"type": "object"}, '{"a": "x\r\n\ty\\/\\n"}', {"a": "x\r\n\ty/\n"}),
        ({"type": ["array", "string"]}, '[\n  "a\nb"\n]', ["a\nb"]),
        ({"type": "array"}, "['a\nb',\n None]", ["a\nb", None]),
        ({"type": "array"}, '["a\nb", NaN]', '["a\nb", NaN]'),
        ({"type": "string"}, '["a\nb"]', '["a\nb"]'),
    ],
    ids=itertools.count(),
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


def test_a_call_streams_after_closed_code_and_an_example_waits_only_for_its_fence(patched):
    words = "x" * 200
    before = f"```xml\n{A}\n```\n{words}\n1. ```sh\n   ls\n   ```\n  f(x)\n  ~~~^\n"
    output = f"</think>{before}{call('g', s=words)}"
    deltas = list(filter(None, patched.deltas(patched.start(tools=tools()), output)))
    assert sum(bool(delta.content) for delta in deltas) > 200
    assert sum(bool(delta.tool_calls) for delta in deltas) > 190


def test_prose_and_long_strings_stream_as_they_come(patched):
    words = "x" * 200
    output = f"{words}</think>{words}\n{call('g', s=words)}"
    deltas = list(filter(None, patched.deltas(patched.start(tools=tools()), output)))
    assert sum(bool(delta.reasoning) for delta in deltas) == 200
    assert sum(bool(delta.content) for delta in deltas) == 200
    assert sum(bool(delta.tool_calls) for delta in deltas) > 190


def read(pieces, thinking=Thinking.OPEN):
    values = PythonValues(SCHEMA)
    reader = ReplyReader(
        thinking, {"g": values.properties}, lambda _, write: JsonArguments(values, write)
    )
    parts = [reader.read(piece, False) for piece in pieces] + [reader.read("", True)]
    calls = {}
    for one in (one for part in parts for one in part.calls):
        calls.setdefault(one.index, [one.name, ""])[1] += "".join(one.arguments)
    texts = ("".join(t for p in parts for t in getattr(p, k)) for k in ("reasoning", "content"))
    return *texts, list(calls.values())


TAGS = ["<tool_call>", "</tool_call>", "<function=g>", "</function>", "</parameter>", "</think>"]
TAGS += ["<parameter=s>", "<parameter=n>", "<think>", "<tool_call>\n<function=g>\n<parameter=s>"]
WORDS = ["\n", "\n", " ", "`", "```", "\n```\n", "~~~", "<", "</", "None", "a b", '"\\', "é", A]
WORDS += ["\r\n", "\n\n", "```md\n", "\n~~~\n", "````", ":", '{"', "}"]
SOUP = st.lists(st.sampled_from([*TAGS, *WORDS, JSON_A]), max_size=30).map("".join)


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
        ("</think>", "```\n.\n<function=g></function>\n```\n"),
        ("</think>", "```md\n<function=g></function>\n"),
        ("</think>", "`<tool_call><function=g><parameter=s>\n"),
        ("</think>", '<tool_call>{"a\\"'),
    ],
    ids=itertools.count(),
)
def test_the_work_grows_in_step_with_the_text(monkeypatch, start, unit):
    """Work is the patterns tried, and the characters that the cursor copies."""
    work, sees, load_piece = [], cursor.Cursor.sees, cursor.Cursor._load_piece

    def counted_load(self):
        yield from load_piece(self)
        work.append(len(self._window))

    # A small budget is spent early, so that short texts show the growth.
    monkeypatch.setattr(cursor, "REREADS", 2)
    monkeypatch.setattr(cursor.Cursor, "sees", lambda *a: work.append(1) or sees(*a))
    monkeypatch.setattr(cursor.Cursor, "_load_piece", counted_load)

    def cost(repeats):
        work.clear()
        read(start + unit * repeats)
        return sum(work)

    assert cost(100) < 4.5 * cost(25)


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
