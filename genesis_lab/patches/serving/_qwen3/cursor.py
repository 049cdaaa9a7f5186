"""Reads text that arrives in chunks as if it were all there.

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
MAX_REREADS = 16

Result = TypeVar("Result")
# A reader's return type: it yields while it waits for text, and then returns its result.
Incremental = Generator[None, None, Result]


class Position(NamedTuple):
    """A place in the text, with all that `Cursor.rewind` needs to return to it."""

    offset: int
    window: str
    window_index: int
    chunks_read: int


class Cursor:
    """A read position in a text that is still arriving."""

    def __init__(self) -> None:
        self._chunks: list[str] = []
        self._chunks_read = 0
        # The loaded text, its offset in the whole text, and the cursor's index into it.
        self._window = ""
        self._window_start = 0
        self._index = 0
        self._furthest_offset = 0
        self._characters_reread = 0

    def append(self, text: str) -> None:
        self._chunks.append(text)

    def _load_chunk(self) -> Incremental[None]:
        while self._chunks_read == len(self._chunks):
            yield
        self._window_start += self._index
        self._window = self._window[self._index :] + self._chunks[self._chunks_read]
        self._index = 0
        self._chunks_read += 1

    def tell(self) -> Position:
        return Position(
            offset=self._window_start + self._index,
            window=self._window,
            window_index=self._index,
            chunks_read=self._chunks_read,
        )

    def rewind(self, position: Position) -> None:
        """Returns to a position from `tell`, and counts the text that will be read again."""
        offset = self._window_start + self._index
        self._furthest_offset = max(self._furthest_offset, offset)
        self._characters_reread += offset - position.offset
        self._window = position.window
        self._index = position.window_index
        self._window_start = position.offset - position.window_index
        self._chunks_read = position.chunks_read

    @property
    def may_look_ahead(self) -> bool:
        """Whether the budget for rereading, MAX_REREADS times the text so far, has room left."""
        return self._characters_reread <= MAX_REREADS * self._furthest_offset

    def text_between(self, start: Position, end: Position) -> str:
        length = end.offset - start.offset
        in_window = start.window[start.window_index : start.window_index + length]
        later_chunks = self._chunks[start.chunks_read : end.chunks_read]
        return "".join([in_window, *later_chunks])[:length]

    def peek_match(self, pattern: regex.Pattern[str]) -> Incremental[regex.Match[str] | None]:
        """Returns the pattern's match if it comes next, without moving the cursor."""
        while True:
            match = pattern.match(self._window, self._index, partial=not self._window.endswith(END))
            if not (match and match.partial):
                return match
            yield from self._load_chunk()

    def consume(self, pattern: regex.Pattern[str]) -> Incremental[regex.Match[str] | None]:
        """Returns what `peek_match` does, and moves past the match, or past its group `take`."""
        if match := (yield from self.peek_match(pattern)):
            self._index = match.end("take" if "take" in pattern.groupindex else 0)
        return match

    def peek(self) -> Incremental[str]:
        """Returns the next character, or END."""
        while self._index == len(self._window):
            yield from self._load_chunk()
        return self._window[self._index]

    def skip(self, text: str) -> None:
        """Moves past text that was just seen to come next."""
        self._index += len(text)

    def consume_run(self, pattern: regex.Pattern[str]) -> str:
        """Moves past one character and as much more as has arrived and matches, and returns it."""
        start = self._index
        rest = pattern.match(self._window, start + 1)
        self._index = rest.end() if rest else start + 1
        return self._window[start : self._index]
