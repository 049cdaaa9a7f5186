"""Writes a call's JSON as it is read. Strings stream; other values wait to be typed."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.patches.serving._qwen3.values import MAX_NULL_LENGTH, StockConverter


def _to_json(value: object) -> str:
    # An escape such as \ud800 in a nested value gives a character that UTF-8 cannot carry.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


class JsonArgumentsWriter:
    """The `ArgumentsWriter` of a real call. It passes the JSON to `write` in fragments."""

    def __init__(self, converter: StockConverter, write: Callable[[str], None]) -> None:
        self._converter = converter
        self._write = write
        self.declared_names = converter.properties.keys()
        # Of the current parameter. None before the first.
        self._name: str | None = None

    def begin(self, name: str) -> None:
        separator = "{" if self._name is None else ", "
        self._write(f"{separator}{_to_json(name)}: ")
        self._name = name
        self._length = 0
        self._is_streaming = False
        self._pending: list[str] = []
        self._is_string = set(self._converter.types(name)) - {"null"} == {"string"}

    def add(self, text: str) -> None:
        self._pending.append(text)
        self._length += len(text)
        if self._is_string and self._length > MAX_NULL_LENGTH:
            fragment = _to_json("".join(self._pending)).removesuffix('"')
            self._write(fragment.removeprefix('"') if self._is_streaming else fragment)
            self._pending = []
            self._is_streaming = True

    def end(self) -> None:
        if self._is_streaming:
            self._write('"')
        else:
            value = self._converter.convert(self._name or "", "".join(self._pending))
            self._write(_to_json(value))

    def close(self) -> None:
        self._write("{}" if self._name is None else "}")

    def write_object(self, arguments: Mapping[str, Any]) -> None:
        typed = {name: self._converter.retype(name, value) for name, value in arguments.items()}
        self._write(_to_json(typed))
