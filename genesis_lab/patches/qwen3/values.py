"""From a parameter's text to the JSON value that its schema asks for."""

import ast
import json
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from vllm.tool_parsers.utils import coerce_to_schema_type, extract_types_from_schema

from genesis_lab.overlay import engagement

# No longer text can stand for null, so a nullable string streams from here on.
NULL_CHARACTERS = 8
# Python's own parser can run out of memory or stack on a huge literal.
LITERAL_CHARACTERS = 1 << 20
_COMBINERS = ("anyOf", "oneOf", "allOf")
_CONTAINERS: dict[type, str] = {list: "array", dict: "object"}
_JSON_WORDS = {"true": True, "false": False, "null": None}


class StockValues:
    """vLLM's own conversion, for one tool's parameters."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema
        self.properties = {
            name: value
            for part in self._parts(schema)
            if isinstance(part.get("properties"), dict)
            for name, value in part["properties"].items()
        }

    def _parts(self, schema: Any) -> Iterator[Mapping[str, Any]]:
        if isinstance(schema, dict):
            yield schema

    def types(self, name: str) -> Collection[str]:
        return set(extract_types_from_schema(self.properties.get(name)))

    def convert(self, name: str, text: str) -> Any:
        return _coerced(text, extract_types_from_schema(self.properties.get(name)))


class PythonValues(StockValues):
    """P15: follows `$ref`, and reads what the model wrote in Python."""

    def _parts(self, schema: Any) -> Iterator[Mapping[str, Any]]:
        """The schema, and all that it refers to or combines."""
        waiting, seen = [schema], set()
        while waiting:
            part = waiting.pop()
            if isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                waiting.append(self._referred_to(part.get("$ref")))
                for key in _COMBINERS:
                    waiting += part[key] if isinstance(part.get(key), list) else []

    def _referred_to(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        target: Any = self._schema
        for step in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return target

    def types(self, name: str) -> Collection[str]:
        found: set[str] = set()
        for part in self._parts(self.properties.get(name)):
            own = {key: part[key] for key in ("type", "enum") if key in part}
            if "const" in part:
                own["enum"] = [part["const"]]
            found.update(extract_types_from_schema(own) if own else ())
            found.update(["null"] if part.get("nullable") is True else ())
        return found or {"string"}

    def _is_a_choice(self, name: str, text: str) -> bool:
        return any(
            text == part.get("const")
            or (isinstance(part.get("enum"), list) and text in part["enum"])
            for part in self._parts(self.properties.get(name))
        )

    def convert(self, name: str, text: str) -> Any:
        value = self._read(name, text)
        if repr(value) != repr(super().convert(name, text)):
            engagement.count("P15")
        return value

    def _read(self, name: str, text: str) -> Any:
        types, word = self.types(name), text.strip().lower()
        takes_text = "string" in types
        if self._is_a_choice(name, text):
            return text
        if word in ("none", "null") and ("null" in types or not takes_text):
            return None
        if not word and "null" in types and not takes_text:
            return None
        value = _coerced(text, types)
        if not isinstance(value, str) or len(text) > LITERAL_CHARACTERS:
            return value
        try:
            literal = _python_literal(text.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return value
        fits = _CONTAINERS.get(type(literal)) in types
        return literal if fits or not takes_text else value


def _coerced(text: str, types: Collection[str]) -> Any:
    try:
        return coerce_to_schema_type(text, list(types))
    except RecursionError:
        return text


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _python_literal(text: str) -> Any:
    """As JSON would carry it. Nothing is run, and what JSON cannot hold is an error."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text, mode="eval")
    return json.loads(json.dumps(ast.literal_eval(_JsonWords().visit(tree)), allow_nan=False))
