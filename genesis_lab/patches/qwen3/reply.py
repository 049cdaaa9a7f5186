"""Splits a reply into reasoning, content and calls, the same way whole or streamed."""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import regex

from genesis_lab.patches.qwen3 import markup
from genesis_lab.patches.qwen3.calls import Arguments, CallReader, name_of
from genesis_lab.patches.qwen3.cursor import END, Cursor, Waiting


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
        self, thinking: Thinking, new_arguments: NewArguments | None, unspoken: tuple[str, ...] = ()
    ) -> None:
        """Without `new_arguments`, calls stay text. `unspoken` are control tokens to leave out."""
        self.thinking = thinking
        self.calls = 0
        self._new_arguments, self._unspoken = new_arguments, _any_of(unspoken)
        self._cursor, self._part = Cursor(), Part()
        self._call_reader = CallReader(self._cursor)
        self._has_spoken, self._line_is_blank, self._last = False, True, ""
        self._blanks: list[str] = []
        self._ticks = self._fence = ""
        self._heeds_fences = True
        # A call inside a code fence is an example, unless the fence is never closed.
        self._example: list[str] | None = None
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
        while (ahead := (yield from cursor.peek())) != END or self._reread_example():
            if ahead == END or (ahead == "<" and (yield from self._read_tag())):
                continue
            if not (ahead in "`~" and (yield from self._read_code_mark())):
                self._say(cursor.take_run(markup.PLAIN_PROSE))
        self._leave_code()
        if not self.calls:
            self._part.content += self._blanks

    def _say(self, text: str) -> None:
        if text.startswith("\n"):
            self._line_is_blank, self._ticks = True, ""
        self._last, words = text[-1], text.rstrip()
        if words:
            self._has_spoken, self._line_is_blank = True, False
        if self._example is not None:
            self._example.append(text)
        elif self.thinking is Thinking.OPEN:
            self._part.reasoning.append(text)
        else:
            # Blank text waits, so that a reply of calls alone has no content.
            if words:
                self._part.content += [*self._blanks, words]
                self._blanks.clear()
            self._blanks.append(text[len(words) :])

    def _leave_code(self) -> None:
        example, self._example = self._example, None
        if example:
            self._say("".join(example))
        self._ticks = self._fence = ""

    def _turn_to(self, thinking: Thinking) -> None:
        self._leave_code()
        self.thinking, self._has_spoken, self._line_is_blank = thinking, False, True

    def _reread_example(self) -> bool:
        text = "".join(self._example or ())
        if not text.rstrip().endswith(markup.CALL_END):
            return False
        self._cursor.put_back(text)
        self._example, self._fence, self._heeds_fences, self._line_is_blank = None, "", False, True
        return True

    def _read_code_mark(self) -> Waiting[bool]:
        cursor = self._cursor
        fence = markup.FENCE_END if self._fence else markup.FENCE
        if (
            self._line_is_blank
            and self._heeds_fences
            and (mark := (yield from cursor.takes(fence)))
        ):
            self._say(mark["take"])
            if not self._fence:
                self._fence = mark["take"]
            elif mark["take"].startswith(self._fence):
                self._leave_code()
            return True
        if mark := (yield from cursor.takes(markup.TICKS)):
            self._say(mark["take"])
            if self._ticks in ("", mark["take"]):
                self._ticks = "" if self._ticks else mark["take"]
        return bool(mark)

    def _read_tag(self) -> Waiting[bool]:
        cursor = self._cursor
        thinks = self.thinking is not Thinking.UNPARSED
        if thinks and (tag := (yield from cursor.takes(markup.THINK_TAG))):
            if not (yield from self._is_think_markup(tag[0])):
                self._say(tag[0])
            return True
        if self._ticks or self._example is not None:
            return False
        if not self._fence and (yield from cursor.takes(self._unspoken)):
            return True
        return bool(self._new_arguments and (yield from self._read_call(self._new_arguments)))

    def _is_think_markup(self, tag: str) -> Waiting[bool]:
        thinking, in_code = self.thinking, self._ticks or self._fence
        if tag == markup.THINK:
            if thinking is Thinking.NOT_YET and not in_code:
                self._turn_to(Thinking.OPEN)
                return True
            return thinking is Thinking.OPEN and not self._has_spoken
        if self._last == "`" and self._ticks and (yield from self._cursor.sees(markup.BACKTICK)):
            return False
        if thinking is Thinking.OPEN or (thinking is Thinking.LEFT_FOR_A_CALL and not in_code):
            self._turn_to(Thinking.OVER)
            return True
        # Before the answer and alone on its line, it is a repeat.
        return not self._has_spoken and bool((yield from self._cursor.sees(markup.LINE_END)))

    def _read_call(self, new_arguments: NewArguments) -> Waiting[bool]:
        cursor = self._cursor
        forms = (markup.HEADER_IN_LINE, markup.BARE_HEADER_IN_LINE)
        for form in (markup.HEADER, markup.BARE_HEADER) if self._line_is_blank else forms:
            if header := (yield from cursor.takes(form)):
                break
        else:
            return False
        if self._fence:
            self._example = []
            self._say(header["take"])
            return True
        if self.thinking is Thinking.OPEN:
            self._turn_to(Thinking.LEFT_FOR_A_CALL)
        self._part.calls.append(Call(self.calls, name_of(header)))
        self.calls += 1
        yield from self._call_reader.read(new_arguments(name_of(header), self._write_json))
        self._line_is_blank = True
        return True

    def _write_json(self, text: str) -> None:
        if not self._part.calls:
            self._part.calls.append(Call(self.calls - 1, None))
        self._part.calls[-1].arguments.append(text)
