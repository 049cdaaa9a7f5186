"""The arguments of one call. A tag inside a value is data wherever the text allows that reading."""

from collections.abc import Collection
from typing import Protocol

import regex

from genesis_lab.patches.qwen3 import markup
from genesis_lab.patches.qwen3.cursor import END, Cursor, Waiting

# A value that never closes is read twice. Past this many, the first possible end is the end,
# which keeps the time linear.
REREADS = 16


class Arguments(Protocol):
    """Turns one call's parameters into JSON as they are read."""

    @property
    def declared(self) -> Collection[str]: ...
    def begin(self, name: str) -> None: ...
    def add(self, text: str) -> None: ...
    def end(self) -> None: ...
    def close(self) -> None: ...


def name_of(tag: regex.Match[str]) -> str:
    return tag["name"].strip().strip("'\"")


class _Value:
    """Passes text on up to a place where the value may have ended, and holds the rest."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self.held: list[str] | None = None
        self.empty = True
        self._settled = False

    def add(self, text: str) -> None:
        self.empty = False
        if self.held is None:
            self._arguments.add(text)
        else:
            self.held.append(text)

    def release(self) -> None:
        self._arguments.add("".join(self.held or ()))
        self.held = None

    def may_end_here(self, firmly: bool) -> None:
        """The first firm place wins, or else the first place of all."""
        if self.held is None or (firmly and not self._settled):
            self.release()
            self.held, self._settled = [], firmly

    def settle(self) -> None:
        self._settled = True


class CallReader:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._rereads = 0

    def read(self, arguments: Arguments) -> Waiting[None]:
        """From after a function's name to the end of its markup."""
        cursor, given = self._cursor, set()
        while True:
            if tag := (yield from cursor.takes(markup.PARAMETER)):
                given.add(name_of(tag))
                arguments.begin(name_of(tag))
                yield from self._read_value(arguments, given)
                arguments.end()
            elif not (yield from cursor.takes(markup.FUNCTION_END)):
                break
        arguments.close()
        if not (yield from cursor.takes(markup.CLOSING)):
            yield from cursor.takes(markup.CUT_OFF)

    def _read_value(self, arguments: Arguments, given: Collection[str]) -> Waiting[None]:
        cursor, value = self._cursor, _Value(arguments)
        # The template puts each tag on its own line. A value that starts so should end so.
        on_own_lines = bool((yield from cursor.takes(markup.NEWLINE)))
        examples = 0
        while (ahead := (yield from cursor.peek())) != END:
            tag = (yield from cursor.takes(markup.TAG_IN_VALUE)) if ahead in "<\n" else None
            if not tag:
                if value.held is None and (yield from cursor.takes(markup.LAST_NEWLINE)):
                    return
                value.add(cursor.take_run(markup.PLAIN_VALUE))
                continue
            in_place = bool(tag["line"]) or value.empty or not on_own_lines
            if tag["name"]:
                name, declared = name_of(tag), arguments.declared
                ends = firmly = (
                    in_place and name not in given and (name in declared or not declared)
                )
                examples += 1
            else:
                firmly = bool((yield from cursor.sees(markup.MORE_MARKUP)))
                ends = (in_place and firmly) if tag["call"] else (in_place or firmly)
            if tag["closer"]:
                if in_place and firmly and not examples:
                    value.release()
                    return
                examples = max(0, examples - 1)
            if tag["call"]:
                value.settle()
            if ends and self._rereads >= REREADS:
                cursor.put_back(tag[0])
                return
            if ends:
                value.may_end_here(firmly)
            value.add(tag[0])
        if value.held is not None:
            self._rereads += 1
            cursor.put_back("".join(value.held))
