"""The Qwen3 reader sends text promptly, reads any cut alike, and takes linear time."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from genesis_lab.patches.serving._qwen3 import cursor
from genesis_lab.patches.serving._qwen3.arguments import JsonArguments
from genesis_lab.patches.serving._qwen3.reply import ReplyReader, Thinking
from genesis_lab.patches.serving._qwen3.values import PythonValues
from genesis_lab.patches.serving.qwen3_parser_demo import call
from tests.patches.serving.qwen3_calls import JSON_A, SCHEMA, A, tools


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
