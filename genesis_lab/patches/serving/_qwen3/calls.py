"""The markup of one call: its header, then its parameters and its closing tags."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

from genesis_lab.patches.serving._qwen3 import json_body, markup
from genesis_lab.patches.serving._qwen3.cursor import Cursor, Waiting
from genesis_lab.patches.serving._qwen3.json_body import Tools
from genesis_lab.patches.serving._qwen3.parameter import ValueReader, name_of


class Arguments(Protocol):
    """Turns one call's parameters into JSON as they are read."""

    @property
    def declared(self) -> Collection[str]: ...
    def begin(self, name: str) -> None: ...
    def add(self, text: str) -> None: ...
    def end(self) -> None: ...
    def close(self) -> None: ...
    def write_whole(self, arguments: Mapping[str, Any]) -> None: ...


class Header(NamedTuple):
    name: str
    # A JSON body proves to be a call only at its end, so it is read with the header.
    json_arguments: dict[str, Any] | None = None


class _Discarded:
    def __init__(self, declared: Collection[str]) -> None:
        self.declared = declared

    def begin(self, name: str) -> None: ...
    def add(self, text: str) -> None: ...
    def end(self) -> None: ...
    def close(self) -> None: ...
    def write_whole(self, arguments: Mapping[str, Any]) -> None: ...


class CallReader:
    def __init__(self, cursor: Cursor, tools: Tools) -> None:
        self._cursor, self._tools = cursor, tools
        self._saw_opening = False

    def read_header(self, at_line_start: bool, in_reasoning: bool) -> Waiting[Header | None]:
        """Moves the cursor only if a call starts here."""
        cursor = self._cursor
        if (yield from cursor.sees(markup.OPENING)):
            form = markup.HEADER if at_line_start else markup.HEADER_IN_LINE
            if tag := (yield from cursor.takes(form)):
                return Header(name_of(tag))
            self._saw_opening |= at_line_start
            return (yield from self._read_json(at_line_start, in_reasoning))
        # In the reasoning, a function without `<tool_call>` is a draft.
        if in_reasoning and not self._saw_opening:
            return None
        form = markup.BARE_HEADER if at_line_start else markup.BARE_HEADER_IN_LINE
        tag = yield from cursor.takes(form)
        return Header(name_of(tag)) if tag else None

    def _read_json(self, at_line_start: bool, in_reasoning: bool) -> Waiting[Header | None]:
        cursor, start = self._cursor, self._cursor.tell()
        if not (yield from cursor.takes(markup.JSON_HEADER)):
            return None
        body, call = cursor.tell(), None
        if (yield from json_body.take_object(cursor)):
            call = json_body.parse_call(cursor.text_between(body, cursor.tell()), self._tools)
        if call:
            closed = yield from cursor.takes(markup.CLOSING)
            if closed and not in_reasoning:
                return Header(*call)
            # It is a draft or a mention if the text goes on.
            if (closed or at_line_start) and (yield from cursor.sees(markup.NEXT_CALL_OR_END)):
                yield from cursor.takes(markup.CUT_OFF)
                return Header(*call)
        cursor.rewind(start)
        return None

    def take_json_block(self) -> Waiting[str | None]:
        """For a JSON body that is no call: its text, so that no example in its strings is run."""
        cursor, start = self._cursor, self._cursor.tell()
        if (
            (yield from cursor.takes(markup.JSON_HEADER))
            and (yield from json_body.take_object(cursor))
            and (yield from cursor.takes(markup.CLOSING))
        ):
            return cursor.text_between(start, cursor.tell())
        cursor.rewind(start)
        return None

    def read_body(self, header: Header, arguments: Arguments) -> Waiting[bool]:
        """From after the header to the end of the call. Returns False if it just breaks off."""
        if header.json_arguments is not None:
            arguments.write_whole(header.json_arguments)
            return True
        cursor, closed, swallows_a_call = self._cursor, False, False
        given: set[str] = set()

        def may_follow(name: str) -> bool:
            return name not in given and (name in arguments.declared or not arguments.declared)

        while True:
            if tag := (yield from cursor.takes(markup.PARAMETER)):
                given.add(name_of(tag))
                arguments.begin(name_of(tag))
                value = ValueReader(cursor, arguments.add, may_follow)
                closed = yield from value.read()
                swallows_a_call |= value.borrows_its_end
                arguments.end()
            elif (yield from cursor.takes(markup.FUNCTION_END)):
                closed = True
            elif not (yield from cursor.takes(markup.ASIDE)):
                break
        arguments.close()
        if (yield from cursor.takes(markup.CLOSING)):
            closed = True
        else:
            yield from cursor.takes(markup.CUT_OFF)
        return closed and not swallows_a_call

    def skip_body(self, header: Header) -> Waiting[bool]:
        """As `read_body`, but writes nothing."""
        return (yield from self.read_body(header, _Discarded(self._tools.get(header.name, ()))))
