"""Reads the markup of one call: its header, then its parameters and its closing tags."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

from genesis_lab.patches.serving._qwen3 import json_body, markup
from genesis_lab.patches.serving._qwen3.cursor import Cursor, Incremental
from genesis_lab.patches.serving._qwen3.json_body import ToolParameters
from genesis_lab.patches.serving._qwen3.parameter import ValueReader, tag_name


class ArgumentsWriter(Protocol):
    """Turns one call's parameters into JSON as they are read."""

    @property
    def declared_names(self) -> Collection[str]:
        """The parameters in the tool's schema."""

    def begin(self, name: str) -> None:
        """Starts a parameter."""

    def add(self, text: str) -> None:
        """Appends text to the current parameter's value."""

    def end(self) -> None:
        """Ends the current parameter."""

    def close(self) -> None:
        """Ends the call."""

    def write_object(self, arguments: Mapping[str, Any]) -> None:
        """Writes arguments that the model gave as JSON, in place of all the other methods."""


class CallHeader(NamedTuple):
    name: str
    # A JSON body proves to be a call only at its end, so it is read with the header.
    json_arguments: dict[str, Any] | None = None


class _NullWriter:
    def __init__(self, declared_names: Collection[str]) -> None:
        self.declared_names = declared_names

    def begin(self, name: str) -> None: ...
    def add(self, text: str) -> None: ...
    def end(self) -> None: ...
    def close(self) -> None: ...
    def write_object(self, arguments: Mapping[str, Any]) -> None: ...


class CallReader:
    def __init__(self, cursor: Cursor, tools: ToolParameters) -> None:
        self._cursor = cursor
        self._tools = tools
        self._saw_call_tag = False

    def read_header(
        self, at_line_start: bool, in_reasoning: bool
    ) -> Incremental[CallHeader | None]:
        """Returns the header of a call that starts here. With none, the cursor does not move."""
        cursor = self._cursor
        if (yield from cursor.peek_match(markup.CALL_TAG)):
            header_pattern = markup.HEADER if at_line_start else markup.HEADER_IN_LINE
            if tag := (yield from cursor.consume(header_pattern)):
                return CallHeader(tag_name(tag))
            self._saw_call_tag |= at_line_start
            return (yield from self._read_json(at_line_start, in_reasoning))
        # In the reasoning, a function without `<tool_call>` is a draft.
        if in_reasoning and not self._saw_call_tag:
            return None
        header_pattern = markup.BARE_HEADER if at_line_start else markup.BARE_HEADER_IN_LINE
        tag = yield from cursor.consume(header_pattern)
        return CallHeader(tag_name(tag)) if tag else None

    def _read_json(self, at_line_start: bool, in_reasoning: bool) -> Incremental[CallHeader | None]:
        """Returns the header of a call with a JSON body, as `read_header` does."""
        cursor = self._cursor
        start = cursor.tell()
        if not (yield from cursor.consume(markup.JSON_HEADER)):
            return None
        body_start = cursor.tell()
        call = None
        if (yield from json_body.consume_object(cursor)):
            call = json_body.parse_call(cursor.text_between(body_start, cursor.tell()), self._tools)
        if call:
            closed = yield from cursor.consume(markup.CALL_END_TAG)
            if closed and not in_reasoning:
                return CallHeader(*call)
            # It is a draft or a mention if the text goes on.
            if (closed or at_line_start) and (
                yield from cursor.peek_match(markup.NEXT_CALL_OR_END)
            ):
                yield from cursor.consume(markup.CUT_OFF)
                return CallHeader(*call)
        cursor.rewind(start)
        return None

    def consume_json_block(self) -> Incremental[str | None]:
        """Moves past a JSON body that is no call, and returns its text.

        Taking it whole keeps an example call in one of its strings from being run.
        """
        cursor = self._cursor
        start = cursor.tell()
        if (
            (yield from cursor.consume(markup.JSON_HEADER))
            and (yield from json_body.consume_object(cursor))
            and (yield from cursor.consume(markup.CALL_END_TAG))
        ):
            return cursor.text_between(start, cursor.tell())
        cursor.rewind(start)
        return None

    def read_body(self, header: CallHeader, writer: ArgumentsWriter) -> Incremental[bool]:
        """Reads from after the header to the end of the call. Returns False if it breaks off."""
        if header.json_arguments is not None:
            writer.write_object(header.json_arguments)
            return True
        cursor = self._cursor
        closed = False
        swallowed_call = False
        seen_names: set[str] = set()

        def may_be_next_parameter(name: str) -> bool:
            is_declared = name in writer.declared_names or not writer.declared_names
            return is_declared and name not in seen_names

        while True:
            if tag := (yield from cursor.consume(markup.PARAMETER)):
                seen_names.add(tag_name(tag))
                writer.begin(tag_name(tag))
                value_reader = ValueReader(cursor, writer.add, may_be_next_parameter)
                closed = yield from value_reader.read()
                swallowed_call |= value_reader.may_have_swallowed_call
                writer.end()
            elif (yield from cursor.consume(markup.FUNCTION_END)):
                closed = True
            elif not (yield from cursor.consume(markup.STRAY_TEXT)):
                break
        writer.close()
        if (yield from cursor.consume(markup.CALL_END_TAG)):
            closed = True
        else:
            yield from cursor.consume(markup.CUT_OFF)
        return closed and not swallowed_call

    def skip_body(self, header: CallHeader) -> Incremental[bool]:
        """Does what `read_body` does, but writes nothing."""
        writer = _NullWriter(self._tools.get(header.name, ()))
        return (yield from self.read_body(header, writer))
