"""Edits the text of a bash script, and leaves all else in it as it is written."""

import re
from collections.abc import Iterable, Iterator, Sequence

from genesis_lab.deployments.bash import syntax
from genesis_lab.deployments.bash.assignments import ASSIGNMENT
from genesis_lab.deployments.bash.quoting import Word, split_words
from genesis_lab.deployments.porting import word_edits

_REST_OF_ITS_OWN_LINE = re.compile(r"[ \t]*(\|\|[ \t]*(exit[ \t\d]*|true|:))?[ \t]*(#.*)?$", re.M)


def word_lists(script: str) -> Iterator[Sequence[Word]]:
    """Yields the words of each command but those that print, and of each array that is assigned."""
    for command in syntax.parse(script).commands:
        if command.words and command.words[0].text not in ("echo", "printf"):
            yield command.words
        for word in command.words:
            assignment = ASSIGNMENT.fullmatch(word.text)
            if assignment and assignment["value"].startswith("("):
                offset = word.start + assignment.start("value") + 1
                items = split_words(assignment["value"][1:-1])
                yield [Word(text, offset + start, offset + end) for text, start, end in items]


def replace_option(script: str, name: str, new_words: str) -> str:
    """Gives the option other words wherever it stands. With none, it is removed."""
    places = [own for words in word_lists(script) for own in word_edits.places_of(name, words)]
    if not new_words:
        return word_edits.remove(script, places)
    return word_edits.apply(script, ((own[0].start, own[-1].end, new_words) for own in places))


def is_start(command: syntax.Simple) -> bool:
    texts = [word.text for word in command.words]
    names_server = any(text == "serve" or "vllm.entrypoints" in text for text in texts)
    return names_server and texts[0] != "echo"


def _starts(script: str) -> Iterator[tuple[syntax.Simple, Word]]:
    """Yields each command that starts vLLM, with the word of its program."""
    for command in filter(is_start, syntax.parse(script).commands):
        programs = [w for w in command.words if re.search(r"(vllm|python[\d.]*)\W?$", w.text)]
        yield from ((command, program) for program in programs[:1])


def append_to_starts(script: str, new_words: str) -> str:
    edits = []
    for command, _ in _starts(script):
        end = command.words[-1].end
        continued = re.findall(r"\\\n[ \t]*", command.whole.text)
        edits.append((end, end, f" {''.join(continued[-1:])}{new_words}"))
    return word_edits.apply(script, edits)


def prefix_starts(script: str, new_words: str) -> str:
    """Puts a wrapper such as `env NAME=value` before each start of vLLM."""
    return word_edits.apply(
        script, ((w.start, w.start, f"{new_words} ") for _, w in _starts(script))
    )


def assignments_to(script: str, name: str) -> list[syntax.Simple]:
    """Returns the commands that do nothing but set or export the variable."""
    return [
        command
        for command in syntax.parse(script).commands
        if [w.text.partition("=")[0] for w in command.words] in ([name], ["export", name])
    ]


def disable(script: str, commands: Iterable[syntax.Simple]) -> str:
    """Makes each command do nothing and succeed. One with a line to itself stays as a comment."""
    edits = []
    for command in commands:
        text, start, end = command.whole
        before = script[:start].rstrip(" \t")
        opens_line = not before or (before.endswith("\n") and not before.endswith("\\\n"))
        has_document = any(redirection.document for redirection in command.redirections)
        closes_line = _REST_OF_ITS_OWN_LINE.match(script, end)
        if opens_line and closes_line and "\n" not in text and not has_document:
            edits.append((start, start, ": # Removed by genesis-lab: "))
        else:
            # A here-document must still be read past.
            edits.append((start, command.words[-1].end if has_document else end, "true"))
    return word_edits.apply(script, edits)
