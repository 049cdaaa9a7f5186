"""Reads a value that is nearly JSON: with raw newlines in its strings, or written in Python."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from genesis_lab.patches.serving._qwen3 import json_body

# Python's own parser can run out of memory or stack on a huge literal.
LITERAL_CHARACTERS = 1 << 20
_JSON_WORDS = {"true": True, "false": False, "null": None}
# The closing quote is optional, so that an unclosed string is scanned only once.
_STRING = re.compile(r"""(["'])(?:\\.|(?!\1).)*+\1?""", re.DOTALL)
_RAW_LINE_BREAKS = str.maketrans({"\n": r"\n", "\r": r"\r"})


def read_literal(text: str) -> Any:
    """As JSON would carry it. Nothing is run. Raises ValueError for what JSON cannot hold."""
    for read in (json_body.loads, _python_literal, _python_literal_with_line_breaks):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return read(text)
    raise ValueError("The text is neither JSON nor a Python literal.")


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _python_literal(text: str) -> Any:
    if len(text) > LITERAL_CHARACTERS:
        raise ValueError("The literal is too long.")
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text, mode="eval")
    return json.loads(json.dumps(ast.literal_eval(_JsonWords().visit(tree)), allow_nan=False))


def _python_literal_with_line_breaks(text: str) -> Any:
    return _python_literal(_STRING.sub(lambda string: string[0].translate(_RAW_LINE_BREAKS), text))
