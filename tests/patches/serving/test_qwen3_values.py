"""P15: each value gets the type that its schema asks for."""

import itertools
import json

import pytest

from genesis_lab.overlay import engagement
from genesis_lab.patches.serving._replay import Replay
from genesis_lab.patches.serving.qwen3_parser_demo import format_call
from tests.patches.serving.qwen3_calls import SCHEMA, tools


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
def test_a_value_gets_its_schemas_type(patched_replay, schema, text, value):
    definitions = {"a/b": {"type": "integer"}, "loop": {"$ref": "#/$defs/loop"}}
    tool_schema = {"allOf": [{"properties": {"v": schema}}], "$defs": definitions}
    actual = patched_replay.streamed_reply(
        "</think>" + format_call("g", v=text), tools=tools(tool_schema)
    )["calls"]
    assert json.dumps(actual) == json.dumps([["g", {"v": value}]])


def test_without_p15_values_are_typed_as_stock_types_them(switch_on):
    switch_on("P61c")
    actual = Replay().streamed_reply(
        "</think>" + format_call("g", n="None") + format_call("g", n="2"), tools=tools()
    )
    assert actual["calls"] == [["g", {"n": "None"}], ["g", {"n": 2}]]


def test_it_counts_replies_and_retyped_values(patched_replay):
    before = engagement.totals()
    patched_replay.streamed_reply("</think>" + format_call("g", s="None", n="None"), tools=tools())
    assert [
        engagement.totals()[patch_id] - before.get(patch_id, 0) for patch_id in ("P61c", "P15")
    ] == [1, 1]
