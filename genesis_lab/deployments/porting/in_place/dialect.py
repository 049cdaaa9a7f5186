"""The edits that may give a launcher's text one setting, the least intrusive first.

Each is only a guess, which is kept if reading the text back shows that it works. So words can be
found by a rough rule here, and a dialect says only where its kind of file differs.
"""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from genesis_lab.deployments.bash.quoting import Word
from genesis_lab.deployments.porting import spellings, word_edits
from genesis_lab.deployments.porting.settings import flag_words
from genesis_lab.deployments.porting.target import leaves
from genesis_lab.deployments.porting.word_edits import Edit, Place, bare
from genesis_lab.server.options import flag_name, known_options

_QUOTED = r""""(?:\\.|[^"\\\n])*"|'[^'\n]*'"""
_STRING = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'""", re.DOTALL)
# A line that starts with a flag belongs to the command before it.
_END_OF_COMMAND = re.compile(r"""[;|&<>()]|(?<![\\`^,])\n(?![ \t]*["']?-\S)""")
_NAMES_A_SERVER = re.compile(r"vllm|genesis-lab|\bserve\b|\brun\b")


def _known_options(words: Place) -> list[Place]:
    return [place for name, place in word_edits.options(words) if name in known_options()]


def _dotted_flags(name: str, value: dict[str, Any]) -> list[str]:
    """Returns a flag for each key of a mapping, which needs none of JSON's quotes."""
    return [
        ".".join([flag_name(name), *keys])
        + "="
        + (leaf if isinstance(leaf, str) else json.dumps(leaf))
        for keys, leaf in leaves(value).items()
    ]


def _spaced_like(flags: Sequence[str], words: Place) -> list[str]:
    """Parts each flag from its value with a space, unless the command mostly has `=` there."""
    places = _known_options(words)
    if sum("=" in place[0].text for place in places) > sum(len(place) > 1 for place in places):
        return list(flags)
    is_partable = re.compile(r"--[\w.-]+=[^-]").match
    return [
        part for flag in flags for part in (flag.split("=", 1) if is_partable(flag) else [flag])
    ]


def each_then_all(text: str, edits: Sequence[Edit]) -> Iterator[str]:
    """Makes one edit at a time, and then all, as when each branch of a script starts vLLM."""
    yield from (word_edits.apply(text, [edit]) for edit in edits)
    if len(edits) > 1:
        yield word_edits.apply(text, edits)


class Dialect:
    """How one kind of file writes commands and variables."""

    # What ends a word, besides blanks and operators.
    separators = ""
    # Whether a program gets an argument's double quotes as they are written.
    passes_json = True

    def quote(self, word: str) -> str:
        return shlex.quote(word)

    def join(self, words: Sequence[str], like: Word) -> str:
        """Returns the words as they must be written in the place of another."""
        return " ".join(map(self.quote, words))

    def is_valid(self, text: str) -> bool:
        """Returns whether the text is well formed, where its reader lets a fault pass."""
        return True

    def always_counts(self, text: str, words: Place) -> bool:
        """Returns False for words that only one branch of a script may pass on."""
        return True

    def own_section(self, text: str, server: str) -> slice:
        """Returns the part of the text in which edits are tried first."""
        return slice(0, len(text))

    def assignments(self, text: str, name: str, value: str | None) -> Iterator[str]:
        """Sets a variable of a server that runs in no container. None removes it."""
        yield from ()

    def _split(self, text: str, start: int, end: int) -> Iterator[Place]:
        """Yields the words of each command in a part of the text, by a rough rule."""
        word = rf"""(?!\d>)(?:{_QUOTED}|\\.|(?![\\`^]\n)[^\s"';|&<>(){self.separators}])+"""
        words: list[Word] = []
        for match in re.compile(rf"#.*|(?P<word>{word})").finditer(text, start, end):
            if not match["word"]:
                continue
            gap_start = words[-1].end if words else match.start()
            # It looks into the word, to see whether that is a flag.
            command_end = _END_OF_COMMAND.search(text, gap_start, match.end())
            if command_end and command_end.start() < match.start():
                yield words
                words = []
            words.append(Word(match[0], *match.span()))
        if words:
            yield words

    def commands(self, text: str) -> list[Place]:
        """Returns the words of each command and each list."""
        return list(self._split(text, 0, len(text)))

    def word_lists(self, text: str) -> list[Place]:
        """Returns the commands, and then those within strings, such as that of `bash -c`."""
        commands = self.commands(text)
        strings = (
            string
            for words in commands
            for word in words
            for string in _STRING.finditer(text, word.start, word.end)
            if re.search(r"\s", string[0])
        )
        inner = (self._split(text, string.start() + 1, string.end() - 1) for string in strings)
        return commands + [words for lists in inner for words in lists]

    def _spellings(self, name: str, value: Any) -> list[list[str]]:
        if not isinstance(value, dict) or not value:
            return [flag_words(name, value)]
        dotted = _dotted_flags(name, value)
        return [flag_words(name, value), dotted] if self.passes_json else [dotted]

    def _replace_option(self, text: str, name: str, flags: Sequence[str]) -> Iterator[str]:
        """Rewrites the option in one command at a time, and then in all. No flags remove it."""

        def rewrite(old_text: str, words: Place) -> str:
            places = word_edits.places_of(name, words)
            if not flags:
                return word_edits.remove(old_text, places)
            first, *others = places
            new = self.join(_spaced_like(flags, first), like=first[0])
            edit = first[0].start, first[-1].end, new
            return word_edits.apply(word_edits.remove(old_text, others), [edit])

        lists = [words for words in self.word_lists(text) if word_edits.places_of(name, words)]
        yield from (rewrite(text, words) for words in lists)
        if len(lists) > 1:
            for words in sorted(lists, key=lambda words: -words[0].start):
                text = rewrite(text, words)
            yield text

    def _add_option(self, text: str, flags: Sequence[str]) -> Iterator[str]:
        """Adds it after the last option of the command that has the most, or else at an end."""

        def insertion(words: Place, anchor: Place) -> Edit:
            new = self.join(_spaced_like(flags, words), like=anchor[0])
            return word_edits.insertion_after(text, words, anchor, new)

        lists = sorted(self.word_lists(text), key=lambda words: -len(_known_options(words)))
        last_options = [(words, place) for words in lists for place in _known_options(words)[-1:]]
        starts = [words for words in lists if any(_NAMES_A_SERVER.search(w.text) for w in words)]
        for anchors in (
            [(words, place) for words, place in last_options if self.always_counts(text, words)],
            [(words, word_edits.without_passed_arguments(words)[-1:]) for words in starts],
            last_options,
        ):
            yield from each_then_all(text, [insertion(*anchor) for anchor in anchors])

    def option_edits(self, text: str, name: str, value: Any) -> Iterator[str]:
        """Replaces, removes or adds the whole option. A value of None removes it."""
        choices = [[]] if value is None else self._spellings(name, value)
        for flags in choices:
            yield from self._replace_option(text, name, flags)
        for pattern in spellings.of_option(name):
            new = " ".join(map(self.quote, choices[-1]))
            yield from (t for _, t in spellings.replace_each([("", text)], name, pattern, new))
        for flags in filter(None, choices):
            yield from self._add_option(text, flags)

    def replace_words(self, text: str, is_old: Callable[[str], Any], new: str) -> Iterator[str]:
        """Puts a word in the place of each one for whose bare text `is_old` holds."""
        words = (word for words in self.word_lists(text) for word in words if is_old(bare(word)))
        return each_then_all(text, [(w.start, w.end, self.join([new], like=w)) for w in words])
