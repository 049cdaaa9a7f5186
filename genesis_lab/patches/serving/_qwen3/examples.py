"""Tells an example from a real call that follows a stray fence or backtick, by looking ahead.

A call is an example only if the code around it closes after it. Marks inside a call's values never
count, since they belong to the file that it writes.
"""

from genesis_lab.patches.serving._qwen3 import markup
from genesis_lab.patches.serving._qwen3.calls import CallReader
from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Position, Waiting
from genesis_lab.patches.serving._qwen3.markdown import CodeTracker


def take_example(
    cursor: Cursor, calls: CallReader, code: CodeTracker, in_reasoning: bool
) -> Waiting[str | None]:
    """For a call that starts here, in code: the text up to the mark that closes the code.

    Returns None, and leaves the cursor where it is, if the call is real.
    """
    start, end = cursor.tell(), None
    if code.span:
        end = yield from _Lookahead(cursor, calls, code, in_reasoning).find_span_end()
        cursor.rewind(end or start)
    if code.fences and not end:
        end = yield from _Lookahead(cursor, calls, code, in_reasoning).find_fence_end()
        cursor.rewind(end or start)
    return cursor.text_between(start, end) if end else None


class _Lookahead:
    def __init__(
        self, cursor: Cursor, calls: CallReader, code: CodeTracker, in_reasoning: bool
    ) -> None:
        self._cursor, self._calls, self._code = cursor, calls, code.copy()
        self._in_reasoning = in_reasoning
        self._skips_calls = True
        self._saw_whole_call = False

    def find_span_end(self) -> Waiting[Position | None]:
        cursor, code, span = self._cursor, self._code, self._code.span
        if code.at_span_start and (yield from cursor.sees(markup.HEADER_ON_ONE_LINE)):
            # A quotation, perhaps of only the first few tags.
            self._skips_calls = False
        while True:
            here = cursor.tell()
            text = yield from self._read()
            if text is None or text.startswith("\n"):
                return None
            if code.span is not span:
                return here if span and text == span.mark and not code.span else None

    def find_fence_end(self) -> Waiting[Position | None]:
        cursor, code, fences = self._cursor, self._code, self._code.fences
        holds_only_calls = code.at_fence_start
        introduced = code.at_fence_start and bool(fences[-1].language)
        while fences[-1] in code.fences:
            here, before = cursor.tell(), code.fences
            text = yield from self._read()
            if text is None:
                # A fragment stays text if it begins its block, or if the reasoning ends after it.
                reasoning_ended = (yield from cursor.peek()) != END
                is_fragment = not self._saw_whole_call and (introduced or reasoning_ended)
                return here if is_fragment else None
            if len(code.fences) < len(fences):
                if holds_only_calls or (yield from self._rest_is_balanced()):
                    return here
                return None
            if code.fences != before and not cursor.may_look_ahead:
                return None
            holds_only_calls &= not text.strip()
        return None

    def _rest_is_balanced(self) -> Waiting[bool]:
        """False if a bare mark is left over, so that the closer may as well have opened a block."""
        code, depth = self._code, len(self._code.fences)
        while self._cursor.may_look_ahead:
            before = code.fences
            if (yield from self._read()) is None:
                break
            # Only an opener names a language, so the count starts afresh there.
            if code.fences and code.fences[-1] not in before and code.fences[-1].language:
                return len(before) <= depth
        return len(code.fences) <= depth

    def _read(self) -> Waiting[str | None]:
        """The next bit of text, with "" for a call. None where the reasoning or the reply ends."""
        cursor, code = self._cursor, self._code
        ahead = yield from cursor.peek()
        if ahead == END:
            return None
        if ahead == "<":
            if self._in_reasoning and (yield from self._sees_reasoning_end()):
                return None
            if self._skips_calls and (yield from self._skip_call()):
                return ""
        return (yield from code.read(cursor))

    def _sees_reasoning_end(self) -> Waiting[bool]:
        cursor, start = self._cursor, self._cursor.tell()
        if not (yield from cursor.takes(markup.THINK_END_TAG)):
            return False
        quoted = yield from self._code.quotes_tag(cursor)
        cursor.rewind(start)
        return not quoted

    def _skip_call(self) -> Waiting[bool]:
        """Not one that breaks off, whose last value would swallow the end of the code."""
        cursor, start = self._cursor, self._cursor.tell()
        may_look_ahead = cursor.may_look_ahead
        header = yield from self._calls.read_header(self._code.at_line_start, in_reasoning=False)
        if not header:
            return False
        body = cursor.tell()
        if (yield from self._calls.skip_body(header)) or not may_look_ahead:
            self._saw_whole_call = True
            self._code.note(markup.CALL_END)
        else:
            cursor.rewind(body)
            self._code.note(cursor.text_between(start, body))
        return True
