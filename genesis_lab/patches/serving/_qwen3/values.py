"""From a parameter's text to the JSON value that its schema asks for."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from vllm.tool_parsers.utils import _TYPE_ALIASES, coerce_to_schema_type, extract_types_from_schema

from genesis_lab.overlay import engagement
from genesis_lab.patches.serving._qwen3.literals import read_literal

# No longer text can stand for null, so a nullable string streams from here on.
NULL_CHARACTERS = 8
# From here on, a float may not be the whole number that was written.
EXACT_FLOATS = 2**53
# Keeps a deeply nested value within Python's stack.
MAX_DEPTH = 64
_COMBINERS = ("anyOf", "oneOf", "allOf")
_CONTAINERS = {"[": "array", "{": "object"}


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

    def retype(self, name: str, value: Any) -> Any:
        """For a value that is already JSON."""
        return value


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
        return self._types_of(self.properties.get(name))

    def _types_of(self, schema: Any) -> Collection[str]:
        found: set[str] = set()
        for part in self._parts(schema):
            own = {key: part[key] for key in ("type", "enum") if key in part}
            if "const" in part:
                own["enum"] = [part["const"]]
            found.update(extract_types_from_schema(own) if own else ())
            found.update(["null"] if part.get("nullable") is True else ())
        spellings = {spelling.strip().lower() for spelling in found or {"string"}}
        return {_TYPE_ALIASES.get(spelling, spelling) for spelling in spellings}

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

    def retype(self, name: str, value: Any) -> Any:
        typed = self._with_integers(value, self.properties.get(name))
        if repr(typed) != repr(value):
            engagement.count("P15")
        return typed

    def _read(self, name: str, text: str) -> Any:
        types = self.types(name)
        if self._is_a_choice(name, text):
            return text
        if _means_null(text, types):
            return None
        value = _coerced(text, types)
        if isinstance(value, str):
            value = _literal_or(value, text.strip(), types)
        if isinstance(value, float) and _wants_integer(types):
            return _integer_or(value, text)
        return self._with_integers(value, self.properties.get(name))

    def _with_integers(self, value: Any, schema: Any, depth: int = 0) -> Any:
        """Turns 5.0 into 5 wherever the schema asks for an integer."""
        if isinstance(value, float):
            is_whole = value.is_integer() and abs(value) < EXACT_FLOATS
            return int(value) if is_whole and _wants_integer(self._types_of(schema)) else value
        if not isinstance(value, list | dict) or depth == MAX_DEPTH:
            return value
        parts = list(self._parts(schema))
        if isinstance(value, list):
            return [
                self._with_integers(item, _item_schema(parts, index), depth + 1)
                for index, item in enumerate(value)
            ]
        return {
            key: self._with_integers(item, _member_schema(parts, key), depth + 1)
            for key, item in value.items()
        }


def _item_schema(parts: Sequence[Mapping[str, Any]], index: int) -> Mapping[str, Any]:
    def of(part: Mapping[str, Any]) -> Any:
        prefix = part.get("prefixItems")
        in_prefix = isinstance(prefix, list) and index < len(prefix)
        return part["prefixItems"][index] if in_prefix else part.get("items")

    return {"anyOf": [of(part) for part in parts]}


def _member_schema(parts: Sequence[Mapping[str, Any]], key: str) -> Mapping[str, Any]:
    def of(part: Mapping[str, Any]) -> Any:
        named = part.get("properties")
        is_named = isinstance(named, dict) and key in named
        return part["properties"][key] if is_named else part.get("additionalProperties")

    return {"anyOf": [of(part) for part in parts]}


def _means_null(text: str, types: Collection[str]) -> bool:
    if "string" in types:
        # Only Python's own spelling: "none" is an everyday string, as in CSS.
        return "null" in types and text == "None"
    word = text.strip().lower()
    return word in ("none", "null") or (not word and "null" in types)


def _wants_integer(types: Collection[str]) -> bool:
    return "integer" in types and "number" not in types


def _coerced(text: str, types: Collection[str]) -> Any:
    try:
        return coerce_to_schema_type(text, list(types))
    except RecursionError:
        return text


def _literal_or(default: str, text: str, types: Collection[str]) -> Any:
    # Where a string will do, "1, 2" is one, though Python would see a tuple.
    if "string" in types and _CONTAINERS.get(text[:1]) not in types:
        return default
    try:
        return read_literal(text)
    except ValueError:
        return default


def _integer_or(default: float, text: str) -> int | float:
    """Works from the text, which has digits that a float drops."""
    with contextlib.suppress(ArithmeticError):
        if (exact := Decimal(text)) == exact.to_integral_value():
            return int(exact)
    return default
