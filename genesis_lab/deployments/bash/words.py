"""Takes a word apart into its literal text and its expansions."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from genesis_lab.deployments.bash.quoting import (
    UnclosedError,
    end_of_arithmetic,
    end_of_quoted,
    mask_quoted,
)
from genesis_lab.errors import InputError

MAX_WORDS = 2000
# Where a word stands: outside quotes, inside double quotes, or in a here-document.
Context = Literal["plain", "quoted", "document"]

_SPECIAL = re.compile(
    r"""\\.|\$?['"]|\$[({\[]|`|[<>]\(|\$(?:[A-Za-z_]\w*|[0-9@*#?$!-])""", re.DOTALL
)
_PARAMETER = re.compile(
    r"(?P<prefix>[#!](?=.))?(?P<name>[A-Za-z_]\w*|\d+|[@*#?$!-])(?:\[(?P<index>(?:[^][]|\[[^]]*\])+)\])?"
    r"(?P<operator>:?[-=?+]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@]|$)(?P<operand>.*)",
    re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|0?[0-7]{1,3}|.)", re.DOTALL)
_LETTER_ESCAPES = dict(zip("abefnrtv\\", "\a\b\x1b\f\n\r\t\v\\", strict=True))
_RANGE = re.compile(r"(-?(?:0|[1-9]\d{0,8}))\.\.(-?(?:0|[1-9]\d{0,8}))(?:\.\.([1-9]\d{0,8}))?")


class Text(NamedTuple):
    text: str
    is_quoted: bool


class DoubleQuoted(NamedTuple):
    inner: str


class Parameter(NamedTuple):
    """`$name`, or `${PREFIX name [index] OPERATOR operand}`."""

    source: str
    name: str
    prefix: str = ""
    subscript: str = ""
    operator: str = ""
    operand: str = ""


class Substitution(NamedTuple):
    source: str
    script: str
    # Whether it is `<(...)` or `>(...)`, which gives a path and not the output.
    is_process: bool = False


class Arithmetic(NamedTuple):
    expression: str


class Unreadable(NamedTuple):
    source: str


Part = Text | DoubleQuoted | Parameter | Substitution | Arithmetic | Unreadable


def unescape(text: str, also: str = "") -> str:
    """Returns the text with C's backslash escapes decoded, and those of the characters `also`."""

    def decode(escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] in "xu" and code[1:]:
            return chr(int(code[1:], 16))
        if code[0] in "01234567":
            return chr(int(code, 8))
        return code if code in also else _LETTER_ESCAPES.get(code, escape[0])

    return _ESCAPE.sub(decode, text)


def _braced(source: str) -> Parameter | Unreadable:
    match = _PARAMETER.fullmatch(source[2:-1])
    if match is None:
        return Unreadable(source)
    fields = match.group("name", "prefix", "index", "operator", "operand")
    return Parameter(source, *(text or "" for text in fields))


def _escaped(source: str, context: Context) -> Text:
    special = {"plain": source[1], "quoted": '$`"\\', "document": "$`\\"}[context]
    if source[1] == "\n":
        return Text("", is_quoted=False)
    return Text(source[1] if source[1] in special else source, is_quoted=True)


def _enclosed(opener: str, source: str, context: Context) -> Part:
    inner = source[len(opener) : -1]
    match opener:
        case "'":
            return Text(inner, is_quoted=True)
        case "$'":
            return Text(unescape(inner, also="'\"?"), is_quoted=True)
        case '"' | '$"':
            return DoubleQuoted(inner)
        case "${":
            return _braced(source)
        case "`":
            return Substitution(source, re.sub(r"\\([$`\\])", r"\1", inner))
        case "$(" if end_of_arithmetic(source, 1):
            return Arithmetic(inner[1:-1])
        case "$[":
            return Arithmetic(inner)
        case "$(":
            return Substitution(source, inner)
    return _escaped(source, context)


def _parts(word: str, context: Context) -> Iterator[Part]:
    position = 0
    while token := _SPECIAL.search(word, position):
        opener, start, end = token[0], token.start(), token.end()
        yield Text(word[position:start], is_quoted=context != "plain")
        is_literal_quote = opener[-1] == "'" or (opener[-1] == '"' and context == "document")
        if context != "plain" and (is_literal_quote or opener[0] in "<>"):
            yield Text(opener, is_quoted=True)
        elif opener[0] in "<>":
            end = start + end_of_quoted(f"${word[start + 1 :]}", 0)
            yield Substitution(word[start:end], word[start + 2 : end - 1], is_process=True)
        elif opener[0] == "$" and opener[1] not in "({['\"":
            yield Parameter(opener, opener[1:])
        else:
            end = end_of_quoted(word, start)
            yield _enclosed(opener, word[start:end], context)
        position = end
    yield Text(word[position:], is_quoted=context != "plain")


@functools.lru_cache(maxsize=4096)
def parts_of(word: str, context: Context = "plain") -> tuple[Part, ...]:
    """Returns the word's parts in order. Of empty texts, only an explicit `''` is among them."""
    try:
        parts = tuple(_parts(word, context))
    except UnclosedError:
        return (Unreadable(word),)
    keeps_empty = context == "plain"
    return tuple(
        part
        for part in parts
        if not isinstance(part, Text) or part.text or (keeps_empty and part.is_quoted)
    )


def _alternatives(word: str) -> tuple[int, int, list[str]] | None:
    """Returns the span of a `{a,b}` or `{1..3}` in the word, and what it stands for."""
    open_groups: list[list[int]] = []
    found = []
    for token in re.finditer(r"[{,}]", mask_quoted(word)):
        if token[0] == "{":
            open_groups.append([token.start()])
        elif open_groups:
            open_groups[-1].append(token.start())
            if token[0] == "}":
                found.append(open_groups.pop())
    for cuts in sorted(found):
        choices = [word[start + 1 : end] for start, end in itertools.pairwise(cuts)]
        if len(choices) > 1:
            return cuts[0], cuts[-1] + 1, choices
        if limits := _RANGE.fullmatch(choices[0]):
            first, last, step = (int(number or 1) for number in limits.groups())
            direction = 1 if first <= last else -1
            numbers = range(first, last + direction, step * direction)[: MAX_WORDS + 1]
            return cuts[0], cuts[-1] + 1, list(map(str, numbers))
    return None


def expand_braces(word: str) -> list[str]:
    pending = [word]
    expanded = []
    while pending:
        word = pending.pop()
        group = _alternatives(word) if "," in word or ".." in word else None
        if group is None:
            expanded.append(word)
            continue
        start, end, choices = group
        pending += [word[:start] + choice + word[end:] for choice in reversed(choices)]
        if len(pending) + len(expanded) > MAX_WORDS:
            raise InputError(f"a word in its script expands to over {MAX_WORDS:,} words.")
    return expanded
