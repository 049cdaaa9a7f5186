"""Finds, adds and removes the words of a command, in the layout that the file has.

A line may be continued as in bash, PowerShell or batch, and commas may part the words.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from genesis_lab.deployments.bash.quoting import Word
from genesis_lab.deployments.launches import flags

# The start and end of a piece of the text, and what takes its place.
Edit = tuple[int, int, str]
# Words that follow each other, such as a flag and its values.
Place = Sequence[Word]

_GAP_AFTER = re.compile(r",?[ \t]*(?P<continuation>[\\`^]\n[ \t]*)?")
_LINE_BREAK = re.compile(r"(?:[ \t]*[,\\`^])?\n[ \t]*\Z")
_CONTINUATION = re.compile(r"[ \t]*[\\`^](?=\n)")
_AFTER_A_COMMAND = re.compile(r"[ \t]*(?:[#|&;]|\d?>)")
_TRAILING_COMMENT = re.compile(r"[ \t]+#.*")


def bare(word: Word) -> str:
    """Returns the word without the quotes at its ends."""
    return word.text.strip("\"'")


def apply(text: str, edits: Iterable[Edit]) -> str:
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def without_passed_arguments(place: Place) -> Place:
    """Leaves out a `"$@"` or an array at the end, which a list of values must not swallow."""
    while len(place) > 1 and "@" in place[-1].text:
        place = place[:-1]
    return place


def options(words: Place) -> Iterator[tuple[str, Place]]:
    """Yields the name of each option among the words, with its flag and its values."""
    for name, span in flags.split_by_option([bare(word) for word in words]):
        if bare(words[span.start]).startswith("-"):
            yield name, without_passed_arguments(words[span])


def places_of(name: str, words: Place) -> list[Place]:
    return [place for found, place in options(words) if found == name]


def _removal(text: str, start: int, end: int) -> Edit:
    """Takes a gap beside the words too, and their line if that has nothing else."""
    before = text[:start].rstrip(" \t")
    after = _GAP_AFTER.match(text, end)
    assert after  # Every part of the pattern is optional.
    ends_line = text[after.end() : after.end() + 1] in ("\n", "") and not after["continuation"]
    line_break = _LINE_BREAK.search(text, max(len(before) - 80, 0), start)
    # In a list, a comment stays on its own line. After a continuation it cannot.
    is_continued = line_break and not line_break[0].startswith((",", "\n"))
    if line_break and (ends_line or (is_continued and _AFTER_A_COMMAND.match(text, end))):
        return line_break.start(), end, ""
    if line_break or not before or before.endswith(("(", '="', "='")):
        return start, after.end(), ""
    return len(before.removesuffix(",")), end, ""


def remove(text: str, places: Iterable[Place]) -> str:
    for start, end in sorted(((place[0].start, place[-1].end) for place in places), reverse=True):
        text = apply(text, [_removal(text, start, end)])
    return text


def insertion_after(text: str, words: Place, anchor: Place, new: str) -> Edit:
    """Adds the new words after the anchor, on a new line if the command has several."""
    end = anchor[-1].end
    starts = [word.start for word in words[: words.index(anchor[-1]) + 1]]
    breaks = (_LINE_BREAK.search(text, max(start - 160, 0), start) for start in reversed(starts))
    line_break = next((found for found in breaks if found), None)
    opens_command = line_break and line_break.end() == words[0].start
    if line_break and (not opens_command or bare(words[0]).startswith("-")):
        gap = line_break[0]
        if gap.startswith("\n"):
            # A unit's command goes on across a line of comment.
            if continuation := _CONTINUATION.search(text, words[0].start, end):
                gap = continuation[0] + gap
            elif comment := _TRAILING_COMMENT.match(text, end):
                end = comment.end()
        return end, end, gap + new
    after = _GAP_AFTER.match(text, end)
    if after and after["continuation"]:
        return end, end, after[0] + new
    is_in_list = text[: anchor[-1].start].rstrip().endswith(",")
    return end, end, (", " if is_in_list else " ") + new
