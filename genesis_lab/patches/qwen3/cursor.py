"""Reading text that arrives in pieces as if it were all there.

A reader is a generator that yields when it needs more text. No answer depends on where the text was
cut, provided that a pattern has a bounded length and cannot match both a text and a longer one.
"""

from collections.abc import Generator
from typing import TypeVar

import regex

# Marks the end of the text. A lone surrogate cannot come out of a tokenizer.
END = "\udfff"

Result = TypeVar("Result")
Waiting = Generator[None, None, Result]


class Cursor:
    def __init__(self) -> None:
        self._text, self._at = "", 0

    def append(self, text: str) -> None:
        self._text, self._at = self._text[self._at :] + text, 0

    def put_back(self, text: str) -> None:
        self._text, self._at = text + self._text[self._at :], 0

    def sees(self, pattern: regex.Pattern[str]) -> Waiting[regex.Match[str] | None]:
        """Whether the pattern comes next."""
        while True:
            match = pattern.match(self._text, self._at, partial=not self._text.endswith(END))
            if not (match and match.partial):
                return match
            yield

    def takes(self, pattern: regex.Pattern[str]) -> Waiting[regex.Match[str] | None]:
        """As `sees`, and moves past it, or past its group `take` if it has one."""
        if match := (yield from self.sees(pattern)):
            self._at = match.end("take" if "take" in pattern.groupindex else 0)
        return match

    def peek(self) -> Waiting[str]:
        while self._at == len(self._text):
            yield
        return self._text[self._at]

    def take_run(self, run: regex.Pattern[str]) -> str:
        """One character, and as much after it as has arrived and matches."""
        start, rest = self._at, run.match(self._text, self._at + 1)
        self._at = rest.end() if rest else start + 1
        return self._text[start : self._at]
