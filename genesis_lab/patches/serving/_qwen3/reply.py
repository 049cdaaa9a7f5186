"""Splits a reply into reasoning, content and calls, the same way whole or streamed."""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import regex

from genesis_lab.patches.serving._qwen3 import markup
from genesis_lab.patches.serving._qwen3.calls import ArgumentsWriter, CallReader
from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Incremental
from genesis_lab.patches.serving._qwen3.examples import consume_example
from genesis_lab.patches.serving._qwen3.json_body import ToolParameters
from genesis_lab.patches.serving._qwen3.markdown import CodeTracker
from genesis_lab.patches.serving._qwen3.whitespace import WhitespaceBuffer


class ReasoningState(enum.Enum):
    NOT_STARTED = "the model may still open a think block"
    OPEN = "inside one"
    ENDED_BY_CALL = "a call ended it, and its closing tag may still come"
    ENDED = "its tags are now text"
    NO_PARSER = "the server has no reasoning parser"


@dataclass
class CallDelta:
    """What one chunk of text added to a tool call."""

    index: int
    # None where the call began in an earlier delta.
    name: str | None
    arguments: list[str] = field(default_factory=list)


@dataclass
class ReplyDelta:
    """What one chunk of text added to the reply."""

    reasoning: list[str] = field(default_factory=list)
    content: list[str] = field(default_factory=list)
    calls: list[CallDelta] = field(default_factory=list)


# Takes a function's name, and a callback for fragments of its JSON.
WriterFactory = Callable[[str, Callable[[str], None]], ArgumentsWriter]


@functools.cache
def _match_any(tokens: tuple[str, ...]) -> regex.Pattern[str]:
    return regex.compile("|".join(map(regex.escape, tokens)) or "(?!)")


class ReplyReader:
    """Reads one reply, chunk by chunk."""

    def __init__(
        self,
        reasoning_state: ReasoningState,
        tools: ToolParameters,
        make_writer: WriterFactory | None,
        dropped_tokens: tuple[str, ...] = (),
    ) -> None:
        """Without `make_writer`, calls stay text. `dropped_tokens` are left out, except in code."""
        self.reasoning_state = reasoning_state
        self.num_calls = 0
        self._make_writer = make_writer
        self._dropped_tokens = _match_any(dropped_tokens)
        self._cursor = Cursor()
        self._delta = ReplyDelta()
        self._call_reader = CallReader(self._cursor, tools)
        self._code = CodeTracker()
        self._has_text = False
        self._whitespace = WhitespaceBuffer()
        self._generator = self._read_reply()

    def read(self, text: str, is_last: bool) -> ReplyDelta:
        """Reads the next chunk, and returns what can be sent to the client so far."""
        text = text.replace(END, "")
        self._cursor.append(text + END if is_last else text)
        next(self._generator, None)
        delta = self._delta
        self._delta = ReplyDelta()
        return delta

    def _read_reply(self) -> Incremental[None]:
        cursor = self._cursor
        if self.reasoning_state is ReasoningState.NOT_STARTED:
            first_tag = yield from cursor.peek_match(markup.FIRST_THINK_TAG)
            if first_tag and first_tag["tag"] == markup.THINK_END:
                self.reasoning_state = ReasoningState.OPEN
        while (next_char := (yield from cursor.peek())) != END:
            if not (next_char == "<" and (yield from self._read_tag())):
                self._emit((yield from self._code.read(cursor)))
        if not self.num_calls:
            self._delta.content.append(self._whitespace.finish())

    def _emit(self, text: str) -> None:
        self._has_text |= bool(text.strip())
        if self.reasoning_state is ReasoningState.OPEN:
            self._delta.reasoning.append(text)
        else:
            self._delta.content.append(self._whitespace.add(text))

    def _emit_verbatim(self, text: str) -> None:
        self._code.track_text(text)
        self._emit(text)

    def _enter_state(self, reasoning_state: ReasoningState) -> None:
        self.reasoning_state = reasoning_state
        self._has_text = False
        self._code = CodeTracker()

    def _read_tag(self) -> Incremental[bool]:
        """Handles the markup that starts at this `<`, and returns whether there was any."""
        cursor = self._cursor
        parses_reasoning = self.reasoning_state is not ReasoningState.NO_PARSER
        if parses_reasoning and (tag := (yield from cursor.consume(markup.THINK_TAG))):
            if not (yield from self._is_think_markup(tag[0])):
                self._emit_verbatim(tag[0])
            return True
        if not self._code.in_code and (yield from cursor.consume(self._dropped_tokens)):
            return True
        return bool(self._make_writer and (yield from self._read_call(self._make_writer)))

    def _is_think_markup(self, tag: str) -> Incremental[bool]:
        """Returns whether a think tag is markup and not text, and changes state if it says so."""
        state = self.reasoning_state
        in_code = self._code.in_code
        if tag == markup.THINK:
            if state is ReasoningState.NOT_STARTED and not in_code:
                self._enter_state(ReasoningState.OPEN)
                return True
            return state is ReasoningState.OPEN and not self._has_text
        if (yield from self._code.quotes_tag(self._cursor)):
            return False
        if state is ReasoningState.OPEN or (state is ReasoningState.ENDED_BY_CALL and not in_code):
            self._enter_state(ReasoningState.ENDED)
            return True
        # Before the answer and alone on its line, it is a repeat.
        return not self._has_text and bool((yield from self._cursor.peek_match(markup.LINE_END)))

    def _read_call(self, make_writer: WriterFactory) -> Incremental[bool]:
        """Reads a call, or an example of one, and returns whether either starts here."""
        cursor, call_reader, code = self._cursor, self._call_reader, self._code
        start = cursor.tell()
        in_reasoning = self.reasoning_state is ReasoningState.OPEN
        header = yield from call_reader.read_header(code.at_line_start, in_reasoning)
        if not header:
            if block := (yield from call_reader.consume_json_block()):
                self._emit_verbatim(block)
            return bool(block)
        if code.in_code:
            cursor.rewind(start)
            if example := (yield from consume_example(cursor, call_reader, code, in_reasoning)):
                self._emit_verbatim(example)
                return True
            yield from call_reader.read_header(code.at_line_start, in_reasoning)
        if in_reasoning:
            self._enter_state(ReasoningState.ENDED_BY_CALL)
        # Whatever code was open before a real call was opened by a stray mark.
        self._code = CodeTracker()
        self._whitespace.note_call()
        self._delta.calls.append(CallDelta(self.num_calls, header.name))
        self.num_calls += 1
        yield from call_reader.read_body(header, make_writer(header.name, self._write_json))
        return True

    def _write_json(self, text: str) -> None:
        if not self._delta.calls:
            self._delta.calls.append(CallDelta(self.num_calls - 1, name=None))
        self._delta.calls[-1].arguments.append(text)
