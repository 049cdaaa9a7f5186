"""Which code fences and inline code spans are open, in Markdown as loose as a model writes it."""

import copy
from dataclasses import dataclass
from typing import Self

from regex import compile as pattern

from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Waiting

# Bounds the search for the one that a mark closes.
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
    mark: str
    language: str


@dataclass(frozen=True, eq=False)
class Span:
    mark: str


@dataclass(frozen=True)
class _Line:
    length: int = 0
    indent: int = 0
    last_visible: str = ""

    def extended(self, text: str) -> "_Line":
        indent = self.indent if self.last_visible else self.indent + len(text) - len(text.lstrip())
        return _Line(self.length + len(text), indent, text.rstrip()[-1:] or self.last_visible)


class CodeTracker:
    """Follows text from its start. All of it must pass through `read` or `note`."""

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

    def quotes_tag(self, cursor: Cursor) -> Waiting[bool]:
        """Whether the tag that the cursor has just passed is all that a span holds."""
        return self.at_span_start and bool((yield from cursor.sees(_BACKTICK)))

    def read(self, cursor: Cursor) -> Waiting[str]:
        """Takes and returns a run of backticks or tildes, or text up to where a tag could start."""
        if (yield from cursor.peek()) in "`~" and (mark := (yield from cursor.takes(_MARK))):
            return (yield from self._read_mark(cursor, mark["take"], mark["next"]))
        text = cursor.take_run(_PLAIN)
        self.note(text)
        return text

    def note(self, text: str) -> None:
        """For text in which no mark counts."""
        first, *later_lines = text.split("\n")
        self._line = self._line.extended(first.removesuffix("\r"))
        for line in later_lines:
            self._line_above, self._line, self.span = self._line, _Line().extended(line), None
        self._last_character = text[-1:] or self._last_character
        if text.strip():
            self._newlines_since_fence = None
        elif self._newlines_since_fence is not None:
            self._newlines_since_fence += len(later_lines)

    def _read_mark(self, cursor: Cursor, mark: str, following: str) -> Waiting[str]:
        could_be_fence = len(mark) >= 3 and not (self.span and self.span.mark == mark)
        rest = (yield from cursor.sees(_INFO_STRING)) if could_be_fence else None
        fence = self._as_fence(mark, rest["info"], rest["next"]) if rest else None
        if rest and fence:
            text = mark
            if fence.language:
                cursor.skip(rest["info"])
                text += rest["info"]
            self.note(text)
            self._open_or_close_fence(fence)
            return text
        if mark.startswith("`"):
            self._open_or_close_span(mark, following)
        self.note(mark)
        return mark

    def _as_fence(self, mark: str, info: str, after_info: str) -> Fence | None:
        if after_info == "`":
            return None
        language = _LANGUAGE_ALONE.match(info)
        if self.at_line_start:
            language = language or _LANGUAGE_FIRST.match(info)
        elif self._last_character == ">" and self._closed_by(mark) is not None:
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
        """Of a heading, or of the code that a traceback or a compiler points at."""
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

    def _closed_by(self, mark: str) -> int | None:
        """The depth of the innermost fence with this very mark, or else with a shorter one."""
        fits = [
            (fence.mark == mark, depth)
            for depth, fence in enumerate(self.fences)
            if mark.startswith(fence.mark)
        ]
        return max(fits)[1] if fits else None

    def _open_or_close_fence(self, fence: Fence) -> None:
        self.span = None
        if not fence.language and (depth := self._closed_by(fence.mark)) is not None:
            self.fences = self.fences[:depth]
            return
        # Only Markdown holds fences like its own. Any other block was left unclosed.
        outer = self.fences[-1] if self.fences else None
        if outer and outer.mark == fence.mark and outer.language not in _MARKDOWN_LANGUAGES:
            self.fences = self.fences[:-1]
        self.fences = (*self.fences[: MAX_NESTING - 1], fence)
        self._newlines_since_fence = 0

    def _open_or_close_span(self, mark: str, following: str) -> None:
        starts_word = following.isascii() and following.isalnum()
        leans_right = self._last_character.isspace() and not following.isspace()
        # A backtick that looks like an opener shows that the one before it was a stray.
        reopens = mark == "`" and following != END and (starts_word or leans_right)
        if self.span is None or (self.span.mark == mark and reopens):
            self.span = Span(mark)
        elif self.span.mark == mark:
            self.span = None
