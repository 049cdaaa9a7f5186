"""Tells an example from a real call that follows a stray fence or backtick, by looking ahead.

A call is an example only if the code around it closes after it. Marks inside a call's values never
count, since they belong to the file that it writes.
"""

from genesis_lab.patches.serving._qwen3 import markup
from genesis_lab.patches.serving._qwen3.calls import CallReader
from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Incremental, Position
from genesis_lab.patches.serving._qwen3.markdown import CodeTracker


def consume_example(
    cursor: Cursor, call_reader: CallReader, code: CodeTracker, in_reasoning: bool
) -> Incremental[str | None]:
    """Moves past an example call that starts here, and returns the text up to the code's end.

    Returns None, and leaves the cursor where it is, if the call is real.
    """
    start = cursor.tell()
    end = None
    if code.span:
        end = yield from _Lookahead(cursor, call_reader, code, in_reasoning).find_span_end()
        cursor.rewind(end or start)
    if code.fences and not end:
        end = yield from _Lookahead(cursor, call_reader, code, in_reasoning).find_fence_end()
        cursor.rewind(end or start)
    return cursor.text_between(start, end) if end else None


class _Lookahead:
    """Reads on with a copy of the code tracker. The caller rewinds the cursor afterwards."""

    def __init__(
        self, cursor: Cursor, call_reader: CallReader, code: CodeTracker, in_reasoning: bool
    ) -> None:
        self._cursor = cursor
        self._call_reader = call_reader
        self._code = code.copy()
        self._in_reasoning = in_reasoning
        self._skips_calls = True
        self._saw_whole_call = False

    def find_span_end(self) -> Incremental[Position | None]:
        """Returns where the open inline code closes, or None if it does not on this line."""
        cursor, code = self._cursor, self._code
        span = code.span
        if code.at_span_start and (yield from cursor.peek_match(markup.HEADER_ON_ONE_LINE)):
            # A quotation, perhaps of only the first few tags.
            self._skips_calls = False
        while True:
            position = cursor.tell()
            text = yield from self._read_next()
            if text is None or text.startswith("\n"):
                return None
            if code.span is not span:
                closes_span = span and text == span.mark and not code.span
                return position if closes_span else None

    def find_fence_end(self) -> Incremental[Position | None]:
        """Returns where the open fence ends, or None if it is a stray."""
        cursor, code = self._cursor, self._code
        fences = code.fences
        holds_only_calls = code.at_fence_start
        names_language = code.at_fence_start and bool(fences[-1].language)
        while fences[-1] in code.fences:
            position = cursor.tell()
            previous_fences = code.fences
            text = yield from self._read_next()
            if text is None:
                # A fragment stays text if it begins its block, or if the reasoning ends after it.
                reasoning_ended = (yield from cursor.peek()) != END
                is_fragment = not self._saw_whole_call and (names_language or reasoning_ended)
                return position if is_fragment else None
            if len(code.fences) < len(fences):
                if holds_only_calls or (yield from self._rest_is_balanced()):
                    return position
                return None
            if code.fences != previous_fences and not cursor.may_look_ahead:
                return None
            holds_only_calls &= not text.strip()
        return None

    def _rest_is_balanced(self) -> Incremental[bool]:
        """Returns False if a bare mark is left over, so that the closer may have been an opener."""
        code = self._code
        depth = len(code.fences)
        while self._cursor.may_look_ahead:
            previous_fences = code.fences
            if (yield from self._read_next()) is None:
                break
            # Only an opener names a language, so the count starts afresh there.
            opened_fence = code.fences and code.fences[-1] not in previous_fences
            if opened_fence and code.fences[-1].language:
                return len(previous_fences) <= depth
        return len(code.fences) <= depth

    def _read_next(self) -> Incremental[str | None]:
        """Returns the next run of text: "" for a call, None at the end of reasoning or reply."""
        cursor, code = self._cursor, self._code
        next_char = yield from cursor.peek()
        if next_char == END:
            return None
        if next_char == "<":
            if self._in_reasoning and (yield from self._at_reasoning_end()):
                return None
            if self._skips_calls and (yield from self._skip_call()):
                return ""
        return (yield from code.read(cursor))

    def _at_reasoning_end(self) -> Incremental[bool]:
        cursor = self._cursor
        start = cursor.tell()
        if not (yield from cursor.consume(markup.THINK_END_TAG)):
            return False
        is_quoted = yield from self._code.quotes_tag(cursor)
        cursor.rewind(start)
        return not is_quoted

    def _skip_call(self) -> Incremental[bool]:
        """Moves past a call that starts here, and returns whether there was one.

        Of a call that breaks off it skips only the header, since the last value would swallow the
        end of the code.
        """
        cursor = self._cursor
        start = cursor.tell()
        may_look_ahead = cursor.may_look_ahead
        header = yield from self._call_reader.read_header(
            self._code.at_line_start, in_reasoning=False
        )
        if not header:
            return False
        body_start = cursor.tell()
        if (yield from self._call_reader.skip_body(header)) or not may_look_ahead:
            self._saw_whole_call = True
            self._code.track_text(markup.CALL_END)
        else:
            cursor.rewind(body_start)
            self._code.track_text(cursor.text_between(start, body_start))
        return True
