"""Tracks open code fences and inline code spans, in Markdown as loose as a model writes it."""

import copy
from dataclasses import dataclass
from typing import Self

from regex import compile as pattern

from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Incremental

# Bounds the search for the fence that a mark closes.
MAX_NESTING = 16
# Markdown takes a line indented this far for code, and tracebacks indent theirs as far.
CODE_INDENT = 4
_MARKDOWN_LANGUAGES = ("markdown", "md", "mdx")

_PLAIN = pattern(rf"[^<`~\r\n{END}]*")
_MARK = pattern(r"(?P<take>`{1,32}+|~{1,32}+)(?P<next>[\s\S])")
_INFO_STRING = pattern(rf"(?P<info>[^`<\n{END}]{{0,80}}+)(?P<next>[\s\S])")
_LANGUAGE_ALONE = pattern(r"\s*(\w[\w+#.-]*)\s*$")
_LANGUAGE_FIRST = pattern(r"(\w[\w+#.-]*)[\s:{,]")
_BACKTICK = pattern("`")


@dataclass(frozen=True, eq=False)
class Fence:
    """An open fenced code block. Its mark is the run of backticks or tildes that opened it."""

    mark: str
    language: str


@dataclass(frozen=True, eq=False)
class Span:
    """An open inline code span."""

    mark: str


@dataclass(frozen=True)
class _Line:
    length: int = 0
    indent: int = 0
    last_visible: str = ""

    def extended(self, text: str) -> "_Line":
        indent = self.indent
        if not self.last_visible:
            indent += len(text) - len(text.lstrip())
        last_visible = text.rstrip()[-1:] or self.last_visible
        return _Line(self.length + len(text), indent, last_visible)


class CodeTracker:
    """Follows text from its start. All of it must pass through `read` or `track_text`."""

    def __init__(self) -> None:
        self.fences: tuple[Fence, ...] = ()
        self.span: Span | None = None
        self._line = self._line_above = _Line()
        self._last_character = "\n"
        # None once the newest fence holds more than white space.
        self._newlines_since_fence: int | None = None

    def copy(self) -> Self:
        return copy.copy(self)

    @property
    def in_code(self) -> bool:
        return bool(self.fences or self.span)

    @property
    def at_line_start(self) -> bool:
        return not self._line.last_visible

    @property
    def at_fence_start(self) -> bool:
        return self._newlines_since_fence in (0, 1)

    @property
    def at_span_start(self) -> bool:
        return self.span is not None and self._last_character == "`"

    def quotes_tag(self, cursor: Cursor) -> Incremental[bool]:
        """Returns whether the tag that the cursor has just passed is all that a span holds."""
        return self.at_span_start and bool((yield from cursor.peek_match(_BACKTICK)))

    def read(self, cursor: Cursor) -> Incremental[str]:
        """Consumes and returns a run of backticks or tildes, or text up to a possible tag."""
        if (yield from cursor.peek()) in "`~" and (mark := (yield from cursor.consume(_MARK))):
            return (yield from self._read_mark(cursor, mark["take"], mark["next"]))
        text = cursor.consume_run(_PLAIN)
        self.track_text(text)
        return text

    def track_text(self, text: str) -> None:
        """Advances over text in which backticks and tildes open and close nothing."""
        first_line, *later_lines = text.split("\n")
        self._line = self._line.extended(first_line.removesuffix("\r"))
        for line in later_lines:
            self._line_above = self._line
            self._line = _Line().extended(line)
            self.span = None
        self._last_character = text[-1:] or self._last_character
        if text.strip():
            self._newlines_since_fence = None
        elif self._newlines_since_fence is not None:
            self._newlines_since_fence += len(later_lines)

    def _read_mark(self, cursor: Cursor, mark: str, next_char: str) -> Incremental[str]:
        could_be_fence = len(mark) >= 3 and not (self.span and self.span.mark == mark)
        info_match = (yield from cursor.peek_match(_INFO_STRING)) if could_be_fence else None
        fence = None
        if info_match:
            fence = self._parse_fence(mark, info_match["info"], info_match["next"])
        if info_match and fence:
            text = mark
            if fence.language:
                cursor.skip(info_match["info"])
                text += info_match["info"]
            self.track_text(text)
            self._open_or_close_fence(fence)
            return text
        if mark.startswith("`"):
            self._open_or_close_span(mark, next_char)
        self.track_text(mark)
        return mark

    def _parse_fence(self, mark: str, info: str, after_info: str) -> Fence | None:
        """Returns the fence that this mark and info string would be, or None if they are none."""
        if after_info == "`":
            return None
        language = _LANGUAGE_ALONE.match(info)
        if self.at_line_start:
            language = language or _LANGUAGE_FIRST.match(info)
        elif self._last_character == ">" and self._depth_closed_by(mark) is not None:
            # It closes a fence straight after a tag, whatever else is on the line.
            pass
        elif after_info not in ("\n", END) or (info.strip() and not language):
            return None
        if language:
            return Fence(mark, language[1].lower())
        if mark.startswith("~") and (info.strip() or self._is_underline(mark)):
            return None
        return Fence(mark, "")

    def _is_underline(self, tildes: str) -> bool:
        """Returns whether they underline a heading, or code in a traceback or compiler error."""
        if not self.at_line_start:
            return True
        if any(fence.mark == tildes for fence in self.fences):
            return False
        above = self._line_above
        if above.last_visible in ("", "`", "~"):
            return False
        if above.indent > 0 and self._line.indent >= CODE_INDENT:
            return True
        # Nobody underlines a sentence.
        if above.last_visible in (":", "."):
            return False
        return self._line.indent > 0 or len(tildes) >= above.length

    def _depth_closed_by(self, mark: str) -> int | None:
        """Returns the depth of the innermost fence with this mark, or else with a shorter one."""
        candidates = [
            (fence.mark == mark, depth)
            for depth, fence in enumerate(self.fences)
            if mark.startswith(fence.mark)
        ]
        return max(candidates)[1] if candidates else None

    def _open_or_close_fence(self, fence: Fence) -> None:
        self.span = None
        if not fence.language and (depth := self._depth_closed_by(fence.mark)) is not None:
            self.fences = self.fences[:depth]
            return
        # Only Markdown holds fences like its own. Any other block was left unclosed.
        outer = self.fences[-1] if self.fences else None
        if outer and outer.mark == fence.mark and outer.language not in _MARKDOWN_LANGUAGES:
            self.fences = self.fences[:-1]
        self.fences = (*self.fences[: MAX_NESTING - 1], fence)
        self._newlines_since_fence = 0

    def _open_or_close_span(self, mark: str, next_char: str) -> None:
        starts_word = next_char.isascii() and next_char.isalnum()
        attaches_to_next = self._last_character.isspace() and not next_char.isspace()
        # A backtick that looks like an opener shows that the one before it was a stray.
        reopens = mark == "`" and next_char != END and (starts_word or attaches_to_next)
        if self.span is None or (self.span.mark == mark and reopens):
            self.span = Span(mark)
        elif self.span.mark == mark:
            self.span = None
