"""A call whose body is JSON, as earlier Qwen models were trained to write it."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from regex import compile as pattern

from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Waiting

# Each declared tool's name, and the names of its parameters.
Tools = Mapping[str, Collection[str]]

_PLAIN = pattern(rf'[^"\\{{}}<{END}]*')


def take_object(cursor: Cursor) -> Waiting[bool]:
    """Moves from a `{` to past its `}`. Returns False as soon as the text cannot be JSON."""
    depth, in_string, escaped = 0, False, False
    while (ahead := (yield from cursor.peek())) != END:
        if ahead in '"\\{}':
            cursor.skip(ahead)
        elif in_string or ahead != "<":
            cursor.take_run(_PLAIN)
        else:
            return False
        if in_string:
            in_string = escaped or ahead != '"'
            escaped = not escaped and ahead == "\\"
        elif ahead == "\\":
            return False
        elif ahead == '"':
            in_string = True
        elif ahead == "{":
            depth += 1
        elif ahead == "}":
            depth -= 1
            if depth == 0:
                return True
    return False


def parse_call(text: str, tools: Tools) -> tuple[str, dict[str, Any]] | None:
    """The name and the arguments, if the object's text parses and calls a declared tool."""
    try:
        body = loads(text)
        name, arguments = body.get("name"), body.get("arguments", body.get("parameters"))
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
    """Allows raw newlines and tabs in strings. Raises ValueError for NaN and infinity."""
    value = json.loads(text, strict=False)
    json.dumps(value, allow_nan=False)
    return value
