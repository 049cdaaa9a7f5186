"""Reads a value that is nearly JSON: with raw newlines in its strings, or written in Python."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from genesis_lab.patches.serving._qwen3 import json_body

# Python's own parser can run out of memory or stack on a huge literal.
MAX_LITERAL_LENGTH = 1 << 20
_JSON_KEYWORDS = {"true": True, "false": False, "null": None}
# The closing quote is optional, so that an unclosed string is scanned only once.
_STRING = re.compile(r"""(["'])(?:\\.|(?!\1).)*+\1?""", re.DOTALL)
_RAW_LINE_BREAKS = str.maketrans({"\n": r"\n", "\r": r"\r"})


def parse_literal(text: str) -> Any:
    """Returns the value as JSON would carry it, and never runs any code.

    Raises ValueError for what JSON cannot hold.
    """
    for parse in (json_body.loads, _parse_python, _parse_python_with_line_breaks):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return parse(text)
    raise ValueError("The text is neither JSON nor a Python literal.")


class _JsonKeywordTransformer(ast.NodeTransformer):
    """Lets a Python literal use JSON's true, false and null."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_KEYWORDS[node.id]) if node.id in _JSON_KEYWORDS else node


def _parse_python(text: str) -> Any:
    if len(text) > MAX_LITERAL_LENGTH:
        raise ValueError("The literal is too long.")
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text, mode="eval")
    value = ast.literal_eval(_JsonKeywordTransformer().visit(tree))
    return json.loads(json.dumps(value, allow_nan=False))


def _parse_python_with_line_breaks(text: str) -> Any:
    escaped = _STRING.sub(lambda string: string[0].translate(_RAW_LINE_BREAKS), text)
    return _parse_python(escaped)
