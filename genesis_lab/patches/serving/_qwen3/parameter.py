"""Finds where a parameter's value ends. A tag inside it is data wherever the text allows that."""

import enum
from collections.abc import Callable

import regex

from genesis_lab.patches.serving._qwen3 import markup
from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Incremental, Position
from genesis_lab.patches.serving._qwen3.markdown import CodeTracker


def tag_name(tag: regex.Match[str]) -> str:
    """Returns the name in a function's or parameter's tag, without spaces or quotes."""
    return tag["name"].strip().strip("'\"")


class EndEvidence(enum.IntEnum):
    """How sure it is that a value ends at a tag. Short of CERTAIN, the first strongest wins."""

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
    """Passes a value to `write` up to a place where it may have ended, and holds back the rest."""

    def __init__(
        self,
        cursor: Cursor,
        write: Callable[[str], None],
        may_be_next_parameter: Callable[[str], bool],
    ) -> None:
        self._cursor = cursor
        self._write = write
        self._may_be_next_parameter = may_be_next_parameter
        self._code = CodeTracker()
        self._candidate_end: Position | None = None
        self._evidence = EndEvidence.NONE
        self._is_empty = True
        self._on_own_lines = False
        # Inside an example call, the number of fences that were open where it began.
        self._example_depth: int | None = None
        # Parameter tags still open in the value: those of examples, and those amid a sentence.
        self._open_example_tags = 0
        self._open_mentioned_tags = 0
        self._holds_function = False
        # Whether the value's end may well be that of a later call, which it has swallowed.
        self.may_have_swallowed_call = False

    def read(self) -> Incremental[bool]:
        """Reads from after the opening tag. Returns False if the text ran out with no sure end."""
        cursor = self._cursor
        # The template puts each tag on its own line. A value that starts so should end so.
        newline = yield from cursor.consume(markup.NEWLINE)
        self._on_own_lines = bool(newline)
        tag_starts = "<\n\r" if newline and newline[0] == "\r\n" else "<\n"
        while (next_char := (yield from cursor.peek())) != END:
            start = cursor.tell()
            if next_char not in tag_starts:
                yield from self._read_text(start)
            elif tag := (yield from cursor.consume(markup.TAG_IN_VALUE)):
                if (yield from self._ends_at(tag, start)):
                    return True
            elif self._candidate_end is None and (yield from cursor.consume(markup.LAST_NEWLINE)):
                break
            else:
                yield from self._read_text(start)
        if self._candidate_end is not None:
            cursor.rewind(self._candidate_end)
        return False

    def _read_text(self, start: Position) -> Incremental[None]:
        text = yield from self._code.read(self._cursor)
        is_outside_tags = bool(text.strip()) and not self._open_example_tags
        if is_outside_tags and self._evidence is EndEvidence.QUOTED:
            self._flush_held_text(until=start)
        if (depth := self._example_depth) is not None:
            # An example in a fence ends with it, and any other at the first text outside its tags.
            has_ended = len(self._code.fences) < depth if depth else is_outside_tags
            if has_ended:
                self._example_depth = None
        self._add(text)

    @property
    def _in_example(self) -> bool:
        return self._example_depth is not None

    def _add(self, text: str) -> None:
        self._is_empty = False
        if self._candidate_end is None:
            self._write(text)

    def _flush_held_text(self, until: Position) -> None:
        """Drops the candidate end, and writes the text that was held back since."""
        if self._candidate_end is not None:
            self._write(self._cursor.text_between(self._candidate_end, until))
        self._candidate_end = None
        self._evidence = EndEvidence.NONE
        self.may_have_swallowed_call = False

    def _ends_at(self, tag: regex.Match[str], start: Position) -> Incremental[bool]:
        """Returns whether the value ends at this tag, which may else become the candidate end."""
        evidence = yield from self._weigh_tag(tag)
        if evidence is EndEvidence.CERTAIN:
            self._flush_held_text(until=start)
            return True
        if self._cursor.may_look_ahead:
            if evidence > self._evidence:
                self._flush_held_text(until=start)
                self._candidate_end = start
                self._evidence = evidence
                self.may_have_swallowed_call = (
                    self._holds_function and evidence < EndEvidence.UNMATCHED
                )
        elif evidence >= EndEvidence.WEAK:
            # With no budget left to read ahead, the first likely end is the end.
            self._cursor.rewind(start)
            return True
        self._code.track_text(tag[0])
        self._add(tag[0])
        return False

    def _weigh_tag(self, tag: regex.Match[str]) -> Incremental[EndEvidence]:
        is_well_placed = bool(tag["line"]) or self._is_empty or not self._on_own_lines
        if (tag["call"] or tag["function"]) and self._code.fences and not self._in_example:
            self._example_depth = len(self._code.fences)
        if tag["function"]:
            self._holds_function = True
            return EndEvidence.NONE
        if tag["name"]:
            return (yield from self._weigh_opening_tag(tag_name(tag), is_well_placed))
        markup_follows = bool((yield from self._cursor.peek_match(markup.MORE_MARKUP)))
        if tag["closer"]:
            return (yield from self._weigh_closing_tag(is_well_placed, markup_follows))
        if self._in_example:
            return EndEvidence.NONE
        if tag["call"]:
            return self._weigh_call_tag(is_well_placed and markup_follows)
        if markup_follows:
            return self._confirm_weak_end()
        return EndEvidence.WEAK if is_well_placed else EndEvidence.NONE

    def _confirm_weak_end(self) -> EndEvidence:
        """Returns FIRM for markup that continues the call, and raises a weak candidate to that."""
        if self._evidence is EndEvidence.WEAK:
            self._evidence = EndEvidence.FIRM
        return EndEvidence.FIRM

    def _weigh_call_tag(self, may_start_call: bool) -> EndEvidence:
        """Weighs a `<tool_call>`: an example, or the next call after one that broke off."""
        if self._evidence is EndEvidence.WEAK:
            return self._confirm_weak_end()
        if not may_start_call:
            return EndEvidence.NONE
        self._example_depth = 0
        return EndEvidence.QUOTED

    def _weigh_opening_tag(self, name: str, is_well_placed: bool) -> Incremental[EndEvidence]:
        if is_well_placed or (yield from self._cursor.peek_match(markup.NEWLINE)):
            self._open_example_tags += 1
        else:
            self._open_mentioned_tags += 1
        is_next_parameter = (
            is_well_placed and self._may_be_next_parameter(name) and not self._in_example
        )
        return self._confirm_weak_end() if is_next_parameter else EndEvidence.NONE

    def _weigh_closing_tag(
        self, is_well_placed: bool, markup_follows: bool
    ) -> Incremental[EndEvidence]:
        cursor = self._cursor
        if self._open_example_tags and (is_well_placed or not self._open_mentioned_tags):
            self._open_example_tags -= 1
            if self._in_example:
                return EndEvidence.QUOTED if markup_follows else EndEvidence.NONE
        elif self._open_mentioned_tags:
            self._open_mentioned_tags -= 1
            if is_well_placed and markup_follows:
                return EndEvidence.UNMATCHED
        elif is_well_placed and markup_follows:
            is_quoted = self._code.fences and (
                yield from cursor.peek_match(markup.CLOSERS_THEN_FENCE)
            )
            return EndEvidence.UNMATCHED if is_quoted else EndEvidence.CERTAIN
        elif (yield from cursor.peek_match(markup.MARKUP_ON_NEXT_LINE)):
            return EndEvidence.UNMATCHED
        if markup_follows:
            return EndEvidence.FIRM
        return EndEvidence.WEAK if is_well_placed else EndEvidence.NONE
