"""Splits a reply into reasoning, content and calls, the same way whole or streamed."""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import regex

from genesis_lab.patches.serving._qwen3 import markup
from genesis_lab.patches.serving._qwen3.calls import Arguments, CallReader
from genesis_lab.patches.serving._qwen3.cursor import END, Cursor, Waiting
from genesis_lab.patches.serving._qwen3.examples import take_example
from genesis_lab.patches.serving._qwen3.json_body import Tools
from genesis_lab.patches.serving._qwen3.markdown import CodeTracker
from genesis_lab.patches.serving._qwen3.spacing import Spacing


class Thinking(enum.Enum):
    NOT_YET = "the model may still open a think block"
    OPEN = "inside one"
    LEFT_FOR_A_CALL = "a call ended it, and its closing tag may still come"
    OVER = "its tags are now text"
    UNPARSED = "the server has no reasoning parser"


@dataclass
class Call:
    index: int
    # None where the call began in an earlier part.
    name: str | None
    arguments: list[str] = field(default_factory=list)


@dataclass
class Part:
    """What some of the text added to the reply."""

    reasoning: list[str] = field(default_factory=list)
    content: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


# Given a function's name, and where to write its JSON.
NewArguments = Callable[[str, Callable[[str], None]], Arguments]


@functools.cache
def _any_of(tokens: tuple[str, ...]) -> regex.Pattern[str]:
    return regex.compile("|".join(map(regex.escape, tokens)) or "(?!)")


class ReplyReader:
    def __init__(
        self,
        thinking: Thinking,
        tools: Tools,
        new_arguments: NewArguments | None,
        unspoken: tuple[str, ...] = (),
    ) -> None:
        """Without `new_arguments`, calls stay text. `unspoken` are control tokens to leave out."""
        self.thinking = thinking
        self.calls = 0
        self._new_arguments, self._unspoken = new_arguments, _any_of(unspoken)
        self._cursor, self._part = Cursor(), Part()
        self._call_reader = CallReader(self._cursor, tools)
        self._code = CodeTracker()
        self._has_spoken = False
        self._spacing = Spacing()
        self._reading = self._read()

    def read(self, text: str, last: bool) -> Part:
        self._cursor.append(text.replace(END, "") + END * last)
        next(self._reading, None)
        part, self._part = self._part, Part()
        return part

    def _read(self) -> Waiting[None]:
        cursor = self._cursor
        if self.thinking is Thinking.NOT_YET:
            first = yield from cursor.sees(markup.FIRST_THINK_TAG)
            if first and first["tag"] == markup.THINK_END:
                self.thinking = Thinking.OPEN
        while (ahead := (yield from cursor.peek())) != END:
            if not (ahead == "<" and (yield from self._read_tag())):
                self._say((yield from self._code.read(cursor)))
        if not self.calls:
            self._part.content.append(self._spacing.finish())

    def _say(self, text: str) -> None:
        self._has_spoken |= bool(text.strip())
        if self.thinking is Thinking.OPEN:
            self._part.reasoning.append(text)
        else:
            self._part.content.append(self._spacing.add(text))

    def _quote(self, text: str) -> None:
        self._code.note(text)
        self._say(text)

    def _turn_to(self, thinking: Thinking) -> None:
        self.thinking, self._has_spoken, self._code = thinking, False, CodeTracker()

    def _read_tag(self) -> Waiting[bool]:
        cursor = self._cursor
        thinks = self.thinking is not Thinking.UNPARSED
        if thinks and (tag := (yield from cursor.takes(markup.THINK_TAG))):
            if not (yield from self._is_think_markup(tag[0])):
                self._quote(tag[0])
            return True
        if not self._code.in_code and (yield from cursor.takes(self._unspoken)):
            return True
        return bool(self._new_arguments and (yield from self._read_call(self._new_arguments)))

    def _is_think_markup(self, tag: str) -> Waiting[bool]:
        thinking, in_code = self.thinking, self._code.in_code
        if tag == markup.THINK:
            if thinking is Thinking.NOT_YET and not in_code:
                self._turn_to(Thinking.OPEN)
                return True
            return thinking is Thinking.OPEN and not self._has_spoken
        if (yield from self._code.quotes_tag(self._cursor)):
            return False
        if thinking is Thinking.OPEN or (thinking is Thinking.LEFT_FOR_A_CALL and not in_code):
            self._turn_to(Thinking.OVER)
            return True
        # Before the answer and alone on its line, it is a repeat.
        return not self._has_spoken and bool((yield from self._cursor.sees(markup.LINE_END)))

    def _read_call(self, new_arguments: NewArguments) -> Waiting[bool]:
        cursor, calls, code = self._cursor, self._call_reader, self._code
        start, in_reasoning = cursor.tell(), self.thinking is Thinking.OPEN
        header = yield from calls.read_header(code.at_line_start, in_reasoning)
        if not header:
            if block := (yield from calls.take_json_block()):
                self._quote(block)
            return bool(block)
        if code.in_code:
            cursor.rewind(start)
            if example := (yield from take_example(cursor, calls, code, in_reasoning)):
                self._quote(example)
                return True
            yield from calls.read_header(code.at_line_start, in_reasoning)
        if in_reasoning:
            self._turn_to(Thinking.LEFT_FOR_A_CALL)
        # Whatever code was open before a real call was opened by a stray mark.
        self._code = CodeTracker()
        self._spacing.note_call()
        self._part.calls.append(Call(self.calls, header.name))
        self.calls += 1
        yield from calls.read_body(header, new_arguments(header.name, self._write_json))
        return True

    def _write_json(self, text: str) -> None:
        if not self._part.calls:
            self._part.calls.append(Call(self.calls - 1, None))
        self._part.calls[-1].arguments.append(text)
