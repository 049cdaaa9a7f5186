"""Reads a call whose body is JSON, as earlier Qwen models were trained to write it."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from regex import compile as pattern

from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Incremental

# Each declared tool's name, and the names of its parameters.
ToolParameters = Mapping[str, Collection[str]]

_PLAIN = pattern(rf'[^"\\{{}}<{END}]*')


def consume_object(cursor: Cursor) -> Incremental[bool]:
    """Moves from a `{` to past its `}`. Returns False as soon as the text cannot be JSON."""
    depth = 0
    in_string = False
    escaped = False
    while (next_char := (yield from cursor.peek())) != END:
        if next_char in '"\\{}':
            cursor.skip(next_char)
        elif in_string or next_char != "<":
            cursor.consume_run(_PLAIN)
        else:
            return False
        if in_string:
            in_string = escaped or next_char != '"'
            escaped = not escaped and next_char == "\\"
        elif next_char == "\\":
            return False
        elif next_char == '"':
            in_string = True
        elif next_char == "{":
            depth += 1
        elif next_char == "}":
            depth -= 1
            if depth == 0:
                return True
    return False


def parse_call(text: str, tools: ToolParameters) -> tuple[str, dict[str, Any]] | None:
    """Returns the name and arguments, or None unless the text parses and calls a declared tool."""
    try:
        body = loads(text)
        name = body.get("name")
        arguments = body.get("arguments", body.get("parameters"))
        if isinstance(arguments, str):
            arguments = loads(arguments)
    except (ValueError, RecursionError):
        return None
    # With a description it is the tool's definition.
    if not isinstance(name, str) or name not in tools or "description" in body:
        return None
    if arguments is None and not tools[name]:
        return name, {}
    return (name, arguments) if isinstance(arguments, dict) else None


def loads(text: str) -> Any:
    """Parses JSON whose strings may hold raw newlines and tabs.

    Raises ValueError for NaN or infinity.
    """
    value = json.loads(text, strict=False)
    json.dumps(value, allow_nan=False)
    return value
