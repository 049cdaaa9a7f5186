"""Where a parameter's value ends. A tag inside it is data wherever the text allows that reading."""

import enum
from collections.abc import Callable

import regex

from genesis_lab.patches.serving._qwen3 import markup
from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Position, Waiting
from genesis_lab.patches.serving._qwen3.markdown import CodeTracker


def name_of(tag: regex.Match[str]) -> str:
    return tag["name"].strip().strip("'\"")


class Evidence(enum.IntEnum):
    """That a value ends at a tag. Short of certainty, the first of the strongest wins."""

    NONE = enum.auto()
    # A tag of what may be an example call. Any text after the example rules it out.
    QUOTED = enum.auto()
    WEAK = enum.auto()
    # More markup follows.
    FIRM = enum.auto()
    # A closer that no example in the value has opened.
    UNMATCHED = enum.auto()
    CERTAIN = enum.auto()


class ValueReader:
    """Passes text on up to a place where the value may have ended, and holds the rest."""

    def __init__(
        self, cursor: Cursor, write: Callable[[str], None], may_follow: Callable[[str], bool]
    ) -> None:
        """`may_follow` says whether a name could be that of the call's next parameter."""
        self._cursor, self._write, self._may_follow = cursor, write, may_follow
        self._code = CodeTracker()
        self._end: Position | None = None
        self._evidence = Evidence.NONE
        self._is_empty = True
        self._on_own_lines = False
        # Inside an example call, the number of fences that were open where it began.
        self._example_depth: int | None = None
        # Parameter tags still open in the value: those of examples, and those amid a sentence.
        self._examples = self._mentions = 0
        self._holds_function = False
        # Whether the value's end may well be that of a later call, which it has swallowed.
        self.borrows_its_end = False

    def read(self) -> Waiting[bool]:
        """From after the parameter's tag. Returns False if the text ran out with no sure end."""
        cursor = self._cursor
        # The template puts each tag on its own line. A value that starts so should end so.
        newline = yield from cursor.takes(markup.NEWLINE)
        self._on_own_lines = bool(newline)
        tag_starts = "<\n\r" if newline and newline[0] == "\r\n" else "<\n"
        while (ahead := (yield from cursor.peek())) != END:
            start = cursor.tell()
            if ahead not in tag_starts:
                yield from self._read_text(start)
            elif tag := (yield from cursor.takes(markup.TAG_IN_VALUE)):
                if (yield from self._ends_at(tag, start)):
                    return True
            elif self._end is None and (yield from cursor.takes(markup.LAST_NEWLINE)):
                break
            else:
                yield from self._read_text(start)
        if self._end is not None:
            cursor.rewind(self._end)
        return False

    def _read_text(self, start: Position) -> Waiting[None]:
        text = yield from self._code.read(self._cursor)
        is_outside_tags = bool(text.strip()) and not self._examples
        if is_outside_tags and self._evidence is Evidence.QUOTED:
            self._release(until=start)
        if (depth := self._example_depth) is not None:
            has_ended = len(self._code.fences) < depth if depth else is_outside_tags
            self._example_depth = None if has_ended else depth
        self._add(text)

    @property
    def _in_example(self) -> bool:
        return self._example_depth is not None

    def _add(self, text: str) -> None:
        self._is_empty = False
        if self._end is None:
            self._write(text)

    def _release(self, until: Position) -> None:
        if self._end is not None:
            self._write(self._cursor.text_between(self._end, until))
        self._end, self._evidence, self.borrows_its_end = None, Evidence.NONE, False

    def _ends_at(self, tag: regex.Match[str], start: Position) -> Waiting[bool]:
        evidence = yield from self._weigh(tag)
        if evidence is Evidence.CERTAIN:
            self._release(until=start)
            return True
        if self._cursor.may_look_ahead:
            if evidence > self._evidence:
                self._release(until=start)
                self._end, self._evidence = start, evidence
                self.borrows_its_end = self._holds_function and evidence < Evidence.UNMATCHED
        elif evidence >= Evidence.WEAK:
            # With no budget left to read ahead, the first likely end is the end.
            self._cursor.rewind(start)
            return True
        self._code.note(tag[0])
        self._add(tag[0])
        return False

    def _weigh(self, tag: regex.Match[str]) -> Waiting[Evidence]:
        in_place = bool(tag["line"]) or self._is_empty or not self._on_own_lines
        if (tag["call"] or tag["function"]) and self._code.fences and not self._in_example:
            self._example_depth = len(self._code.fences)
        if tag["function"]:
            self._holds_function = True
            return Evidence.NONE
        if tag["name"]:
            return (yield from self._weigh_opener(name_of(tag), in_place))
        markup_follows = bool((yield from self._cursor.sees(markup.MORE_MARKUP)))
        if tag["closer"]:
            return (yield from self._weigh_closer(in_place, markup_follows))
        if self._in_example:
            return Evidence.NONE
        if tag["call"]:
            return self._weigh_call(in_place and markup_follows)
        if markup_follows:
            return self._firm()
        return Evidence.WEAK if in_place else Evidence.NONE

    def _firm(self) -> Evidence:
        """Markup that goes on with the call also confirms a closing tag ahead of it."""
        if self._evidence is Evidence.WEAK:
            self._evidence = Evidence.FIRM
        return Evidence.FIRM

    def _weigh_call(self, is_well_placed: bool) -> Evidence:
        """It is an example, or the next call after one that broke off."""
        if self._evidence is Evidence.WEAK:
            return self._firm()
        if not is_well_placed:
            return Evidence.NONE
        self._example_depth = 0
        return Evidence.QUOTED

    def _weigh_opener(self, name: str, in_place: bool) -> Waiting[Evidence]:
        if in_place or (yield from self._cursor.sees(markup.NEWLINE)):
            self._examples += 1
        else:
            self._mentions += 1
        is_next = in_place and self._may_follow(name) and not self._in_example
        return self._firm() if is_next else Evidence.NONE

    def _weigh_closer(self, in_place: bool, markup_follows: bool) -> Waiting[Evidence]:
        cursor = self._cursor
        if self._examples and (in_place or not self._mentions):
            self._examples -= 1
            if self._in_example:
                return Evidence.QUOTED if markup_follows else Evidence.NONE
        elif self._mentions:
            self._mentions -= 1
            if in_place and markup_follows:
                return Evidence.UNMATCHED
        elif in_place and markup_follows:
            quoted = self._code.fences and (yield from cursor.sees(markup.CLOSERS_THEN_FENCE))
            return Evidence.UNMATCHED if quoted else Evidence.CERTAIN
        elif (yield from cursor.sees(markup.MARKUP_ON_NEXT_LINE)):
            return Evidence.UNMATCHED
        if markup_follows:
            return Evidence.FIRM
        return Evidence.WEAK if in_place else Evidence.NONE
