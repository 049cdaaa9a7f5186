"""Reading text that arrives in pieces as if it were all there.

A reader is a generator that yields when it needs more text. No answer depends on where the text was
cut, provided that a pattern has a bounded length and cannot match both a text and a longer one.
"""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import regex

# Marks the end of the text. A lone surrogate cannot come out of a tokenizer.
END = "\udfff"
# Once the text has been reread this many times over, readers stop looking far ahead,
# which keeps the time linear.
REREADS = 16

Result = TypeVar("Result")
Waiting = Generator[None, None, Result]


class Position(NamedTuple):
    offset: int
    window: str
    at: int
    pieces_read: int


class Cursor:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._pieces_read = 0
        # The text at hand, where it starts in the whole, and how far into it we are.
        self._window, self._window_start, self._at = "", 0, 0
        self._furthest = self._reread = 0

    def append(self, text: str) -> None:
        self._pieces.append(text)

    def _load_piece(self) -> Waiting[None]:
        while self._pieces_read == len(self._pieces):
            yield
        self._window_start += self._at
        self._window = self._window[self._at :] + self._pieces[self._pieces_read]
        self._at = 0
        self._pieces_read += 1

    def tell(self) -> Position:
        return Position(self._window_start + self._at, self._window, self._at, self._pieces_read)

    def rewind(self, position: Position) -> None:
        offset = self._window_start + self._at
        self._furthest = max(self._furthest, offset)
        self._reread += offset - position.offset
        self._window, self._at = position.window, position.at
        self._window_start = position.offset - position.at
        self._pieces_read = position.pieces_read

    @property
    def may_look_ahead(self) -> bool:
        return self._reread <= REREADS * self._furthest

    def text_between(self, start: Position, end: Position) -> str:
        length = end.offset - start.offset
        at_hand = start.window[start.at : start.at + length]
        return "".join([at_hand, *self._pieces[start.pieces_read : end.pieces_read]])[:length]

    def sees(self, pattern: regex.Pattern[str]) -> Waiting[regex.Match[str] | None]:
        """Whether the pattern comes next."""
        while True:
            match = pattern.match(self._window, self._at, partial=not self._window.endswith(END))
            if not (match and match.partial):
                return match
            yield from self._load_piece()

    def takes(self, pattern: regex.Pattern[str]) -> Waiting[regex.Match[str] | None]:
        """As `sees`, and moves past it, or past its group `take` if it has one."""
        if match := (yield from self.sees(pattern)):
            self._at = match.end("take" if "take" in pattern.groupindex else 0)
        return match

    def peek(self) -> Waiting[str]:
        while self._at == len(self._window):
            yield from self._load_piece()
        return self._window[self._at]

    def skip(self, seen: str) -> None:
        """Moves past text that was just seen to come next."""
        self._at += len(seen)

    def take_run(self, run: regex.Pattern[str]) -> str:
        """One character, and as much after it as has arrived and matches."""
        start, rest = self._at, run.match(self._window, self._at + 1)
        self._at = rest.end() if rest else start + 1
        return self._window[start : self._at]
