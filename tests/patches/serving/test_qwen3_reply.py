"""The Qwen3 reader sends text promptly, ignores chunk boundaries, and takes linear time."""

import itertools
import json
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from genesis_lab.patches.serving._qwen3 import cursor
from genesis_lab.patches.serving._qwen3.arguments import JsonArgumentsWriter
from genesis_lab.patches.serving._qwen3.reply import ReasoningState, ReplyReader
from genesis_lab.patches.serving._qwen3.values import PythonLiteralConverter
from genesis_lab.patches.serving.qwen3_parser_demo import format_call
from tests.patches.serving.qwen3_calls import JSON_A, SCHEMA, XML_A, tools


def test_a_call_streams_after_closed_code_and_an_example_waits_only_for_its_fence(patched_replay):
    words = "x" * 200
    before = f"```xml\n{XML_A}\n```\n{words}\n1. ```sh\n   ls\n   ```\n  f(x)\n  ~~~^\n"
    output = f"</think>{before}{format_call('g', s=words)}"
    deltas = list(
        filter(None, patched_replay.deltas(patched_replay.start_request(tools=tools()), output))
    )
    assert sum(bool(delta.content) for delta in deltas) > 200
    assert sum(bool(delta.tool_calls) for delta in deltas) > 190


def test_prose_and_long_strings_stream_as_they_come(patched_replay):
    words = "x" * 200
    output = f"{words}</think>{words}\n{format_call('g', s=words)}"
    deltas = list(
        filter(None, patched_replay.deltas(patched_replay.start_request(tools=tools()), output))
    )
    assert sum(bool(delta.reasoning) for delta in deltas) == 200
    assert sum(bool(delta.content) for delta in deltas) == 200
    assert sum(bool(delta.tool_calls) for delta in deltas) > 190


def read_chunks(chunks, reasoning_state=ReasoningState.OPEN):
    """Returns the reasoning, the content, and each call's name and JSON text."""
    converter = PythonLiteralConverter(SCHEMA)
    reader = ReplyReader(
        reasoning_state,
        tools={"g": converter.properties},
        make_writer=lambda _, write: JsonArgumentsWriter(converter, write),
    )
    deltas = [reader.read(chunk, is_last=False) for chunk in chunks]
    deltas.append(reader.read("", is_last=True))
    reasoning, content = "", ""
    names, arguments = {}, defaultdict(str)
    for delta in deltas:
        reasoning += "".join(delta.reasoning)
        content += "".join(delta.content)
        for call in delta.calls:
            names.setdefault(call.index, call.name)
            arguments[call.index] += "".join(call.arguments)
    return reasoning, content, [(name, arguments[index]) for index, name in names.items()]


TAGS = ["<tool_call>", "</tool_call>", "<function=g>", "</function>", "</parameter>", "</think>"]
TAGS += ["<parameter=s>", "<parameter=n>", "<think>", "<tool_call>\n<function=g>\n<parameter=s>"]
WORDS = ["\n", "\n", " ", "`", "```", "\n```\n", "~~~", "<", "</", "None", "a b", '"\\', "é"]
WORDS += ["\r\n", "\n\n", "```md\n", "\n~~~\n", "````", ":", '{"', "}", XML_A]
RANDOM_MARKUP = st.lists(st.sampled_from([*TAGS, *WORDS, JSON_A]), max_size=30).map("".join)


@settings(max_examples=200)
@given(RANDOM_MARKUP, st.lists(st.integers(0, 300), max_size=12), st.sampled_from(ReasoningState))
def test_the_result_is_the_same_however_the_stream_is_cut(text, cuts, reasoning_state):
    whole = read_chunks([text], reasoning_state)
    chunks = [text[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None])]
    assert read_chunks(chunks, reasoning_state) == whole
    assert read_chunks(list(text), reasoning_state) == whole
    _, _, calls = whole
    assert all(isinstance(json.loads(arguments), dict) for _, arguments in calls)


WITHOUT_FUNCTION_TAGS = [fragment for fragment in TAGS + WORDS if "<function" not in fragment]


@given(st.lists(st.sampled_from(WITHOUT_FUNCTION_TAGS)).map("".join))
def test_an_answer_without_a_function_tag_arrives_unchanged(text):
    assert read_chunks(["</think>So" + text]) == ("", "So" + text, [])


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", "<tool_call> "),
        ("</think>", " "),
        ("</think>```\n", XML_A),
        ("</think>", XML_A.replace("</parameter>\n", "")),
        ("<tool_call><function=g><parameter=s>", "</function><parameter=x>"),
        ("<tool_call><function=g><parameter=n>", "12345"),
        ("</think>", "```\n.\n<function=g></function>\n```\n"),
        ("</think>", "```md\n<function=g></function>\n"),
        ("</think>", "`<tool_call><function=g><parameter=s>\n"),
        ("</think>", '<tool_call>{"a\\"'),
    ],
    ids=itertools.count(),
)
def test_the_work_grows_linearly_with_the_text(monkeypatch, start, unit):
    """Work is the patterns tried, and the characters that the cursor copies."""
    work = []
    peek_match = cursor.Cursor.peek_match
    load_chunk = cursor.Cursor._load_chunk

    def counted_peek_match(self, pattern):
        work.append(1)
        return peek_match(self, pattern)

    def counted_load_chunk(self):
        yield from load_chunk(self)
        work.append(len(self._window))

    # A small budget is spent early, so that short texts show the growth.
    monkeypatch.setattr(cursor, "MAX_REREADS", 2)
    monkeypatch.setattr(cursor.Cursor, "peek_match", counted_peek_match)
    monkeypatch.setattr(cursor.Cursor, "_load_chunk", counted_load_chunk)

    def cost(repeats):
        work.clear()
        read_chunks(start + unit * repeats)
        return sum(work)

    assert cost(100) < 4.5 * cost(25)
