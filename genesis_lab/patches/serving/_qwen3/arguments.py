"""Writes a call's JSON as it is read. Strings stream; other values wait to be typed."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.patches.serving._qwen3.values import NULL_CHARACTERS, StockValues


def _json(value: object) -> str:
    # An escape such as \ud800 in a nested value gives a character that UTF-8 cannot carry.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


class JsonArguments:
    def __init__(self, values: StockValues, write: Callable[[str], None]) -> None:
        self._values, self._write = values, write
        self.declared = values.properties.keys()
        self._name: str | None = None

    def begin(self, name: str) -> None:
        self._write(f"{'{' if self._name is None else ', '}{_json(name)}: ")
        self._name, self._length, self._streams = name, 0, False
        self._waiting: list[str] = []
        self._is_text = set(self._values.types(name)) - {"null"} == {"string"}

    def add(self, text: str) -> None:
        self._waiting.append(text)
        self._length += len(text)
        if self._is_text and self._length > NULL_CHARACTERS:
            self._write(_json("".join(self._waiting))[self._streams : -1])
            self._waiting, self._streams = [], True

    def end(self) -> None:
        text = "".join(self._waiting)
        self._write('"' if self._streams else _json(self._values.convert(self._name or "", text)))

    def close(self) -> None:
        self._write("{}" if self._name is None else "}")

    def write_whole(self, arguments: Mapping[str, Any]) -> None:
        """For arguments that the model wrote as JSON, in place of all the other methods."""
        typed = {name: self._values.retype(name, value) for name, value in arguments.items()}
        self._write(_json(typed))
