"""One tool and some calls of it, for the tests of the Qwen3 patches."""

import json

from genesis_lab.patches.serving.qwen3_parser_demo import format_call

SCHEMA = {
    "type": "object",
    "properties": {
        "s": {"type": "string"},
        "t": {"type": "string"},
        "n": {"type": ["integer", "null"]},
    },
}
# Two calls as the model writes them, and as the client should get them.
XML_A = format_call("g", s="a")
XML_B = format_call("g", s="b")
PARSED_A = ["g", {"s": "a"}]
PARSED_B = ["g", {"s": "b"}]


def tools(schema=SCHEMA):
    """Returns a request's `tools`: the one function `g`, with this schema."""
    return [{"type": "function", "function": {"name": "g", "parameters": schema}}]


def format_json_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def stripped(reply):
    """Returns a reply's reasoning and content without outer white space, and its calls."""
    return reply["reasoning"].strip(), reply["content"].strip(), reply["calls"]


JSON_A = format_json_call("g", {"s": "a"})
