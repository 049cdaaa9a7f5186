"""One tool and some calls of it, for the tests of the Qwen3 patches."""

import json

from genesis_lab.patches.serving.qwen3_parser_demo import call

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


def json_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def tidy(reply):
    return reply["reasoning"].strip(), reply["content"].strip(), reply["calls"]


JSON_A = json_call("g", {"s": "a"})
