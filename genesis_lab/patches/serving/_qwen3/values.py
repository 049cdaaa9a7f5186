"""Converts a parameter's text to the JSON value that its schema asks for."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from vllm.tool_parsers.utils import _TYPE_ALIASES, coerce_to_schema_type, extract_types_from_schema

from genesis_lab.overlay import engagement
from genesis_lab.patches.serving._qwen3.literals import parse_literal

# No longer text can stand for null, so a nullable string streams from here on.
MAX_NULL_LENGTH = 8
# From here on, a float may not be the whole number that was written.
MAX_EXACT_FLOAT = 2**53
# Keeps a deeply nested value within Python's stack.
MAX_DEPTH = 64
_COMBINERS = ("anyOf", "oneOf", "allOf")
_CONTAINERS = {"[": "array", "{": "object"}


class StockConverter:
    """Converts the values of one tool's parameters as vLLM does."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema
        self.properties = {
            name: value
            for subschema in self._subschemas(schema)
            if isinstance(subschema.get("properties"), dict)
            for name, value in subschema["properties"].items()
        }

    def _subschemas(self, schema: Any) -> Iterator[Mapping[str, Any]]:
        if isinstance(schema, dict):
            yield schema

    def types(self, name: str) -> Collection[str]:
        """Returns the JSON types that a parameter may have."""
        return set(extract_types_from_schema(self.properties.get(name)))

    def convert(self, name: str, text: str) -> Any:
        """Returns the value that a parameter's text stands for."""
        return _coerce(text, extract_types_from_schema(self.properties.get(name)))

    def retype(self, name: str, value: Any) -> Any:
        """Returns the value to send for a parameter that the model wrote as JSON."""
        return value


class PythonLiteralConverter(StockConverter):
    """P15's converter, which follows `$ref` and reads what the model wrote in Python."""

    def _subschemas(self, schema: Any) -> Iterator[Mapping[str, Any]]:
        """Yields the schema, and all that it refers to or combines."""
        pending = [schema]
        seen: set[int] = set()
        while pending:
            subschema = pending.pop()
            if isinstance(subschema, dict) and id(subschema) not in seen:
                seen.add(id(subschema))
                yield subschema
                pending.append(self._resolve_ref(subschema.get("$ref")))
                for key in _COMBINERS:
                    if isinstance(subschema.get(key), list):
                        pending += subschema[key]

    def _resolve_ref(self, reference: Any) -> Any:
        """Returns what a `$ref` points to within the tool's schema, or None."""
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        target: Any = self._schema
        for segment in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            key = segment.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return target

    def types(self, name: str) -> Collection[str]:
        return self._schema_types(self.properties.get(name))

    def _schema_types(self, schema: Any) -> Collection[str]:
        type_names: set[str] = set()
        for subschema in self._subschemas(schema):
            type_keywords = {key: subschema[key] for key in ("type", "enum") if key in subschema}
            if "const" in subschema:
                type_keywords["enum"] = [subschema["const"]]
            if type_keywords:
                type_names.update(extract_types_from_schema(type_keywords))
            if subschema.get("nullable") is True:
                type_names.add("null")
        spellings = {spelling.strip().lower() for spelling in type_names or {"string"}}
        return {_TYPE_ALIASES.get(spelling, spelling) for spelling in spellings}

    def _is_enum_value(self, name: str, text: str) -> bool:
        return any(
            text == subschema.get("const")
            or (isinstance(subschema.get("enum"), list) and text in subschema["enum"])
            for subschema in self._subschemas(self.properties.get(name))
        )

    def convert(self, name: str, text: str) -> Any:
        value = self._parse(name, text)
        if repr(value) != repr(super().convert(name, text)):
            engagement.count("P15")
        return value

    def retype(self, name: str, value: Any) -> Any:
        typed = self._with_integers(value, self.properties.get(name))
        if repr(typed) != repr(value):
            engagement.count("P15")
        return typed

    def _parse(self, name: str, text: str) -> Any:
        types = self.types(name)
        if self._is_enum_value(name, text):
            return text
        if _means_null(text, types):
            return None
        value = _coerce(text, types)
        if isinstance(value, str):
            value = _parse_literal_or(value, text.strip(), types)
        if isinstance(value, float) and _wants_integer(types):
            return _parse_integer_or(value, text)
        return self._with_integers(value, self.properties.get(name))

    def _with_integers(self, value: Any, schema: Any, depth: int = 0) -> Any:
        """Returns the value with 5.0 turned into 5 wherever the schema asks for an integer."""
        if isinstance(value, float):
            is_whole = value.is_integer() and abs(value) < MAX_EXACT_FLOAT
            if is_whole and _wants_integer(self._schema_types(schema)):
                return int(value)
            return value
        if not isinstance(value, list | dict) or depth == MAX_DEPTH:
            return value
        subschemas = list(self._subschemas(schema))
        if isinstance(value, list):
            return [
                self._with_integers(item, _item_schema(subschemas, index), depth + 1)
                for index, item in enumerate(value)
            ]
        return {
            key: self._with_integers(item, _property_schema(subschemas, key), depth + 1)
            for key, item in value.items()
        }


def _item_schema(subschemas: Sequence[Mapping[str, Any]], index: int) -> Mapping[str, Any]:
    """Returns the schema of an array's item, from all the subschemas of the array."""
    alternatives = []
    for subschema in subschemas:
        prefix_items = subschema.get("prefixItems")
        if isinstance(prefix_items, list) and index < len(prefix_items):
            alternatives.append(prefix_items[index])
        else:
            alternatives.append(subschema.get("items"))
    return {"anyOf": alternatives}


def _property_schema(subschemas: Sequence[Mapping[str, Any]], key: str) -> Mapping[str, Any]:
    """Returns the schema of an object's property, from all the subschemas of the object."""
    alternatives = []
    for subschema in subschemas:
        properties = subschema.get("properties")
        if isinstance(properties, dict) and key in properties:
            alternatives.append(properties[key])
        else:
            alternatives.append(subschema.get("additionalProperties"))
    return {"anyOf": alternatives}


def _means_null(text: str, types: Collection[str]) -> bool:
    if "string" in types:
        # Only Python's own spelling: "none" is an everyday string, as in CSS.
        return "null" in types and text == "None"
    word = text.strip().lower()
    return word in ("none", "null") or (not word and "null" in types)


def _wants_integer(types: Collection[str]) -> bool:
    return "integer" in types and "number" not in types


def _coerce(text: str, types: Collection[str]) -> Any:
    try:
        return coerce_to_schema_type(text, list(types))
    except RecursionError:
        return text


def _parse_literal_or(default: str, text: str, types: Collection[str]) -> Any:
    # Where a string will do, "1, 2" is one, though Python would see a tuple.
    if "string" in types and _CONTAINERS.get(text[:1]) not in types:
        return default
    try:
        return parse_literal(text)
    except ValueError:
        return default


def _parse_integer_or(default: float, text: str) -> int | float:
    """Returns the whole number that the text spells, with the digits that a float would drop."""
    with contextlib.suppress(ArithmeticError):
        if (exact := Decimal(text)) == exact.to_integral_value():
            return int(exact)
    return default
