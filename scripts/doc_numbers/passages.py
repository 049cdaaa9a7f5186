"""Finds a sentence or a table in a page by its words, and replaces its numbers.

So the pages hold no markers, and the text around a passage is edited as usual.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

README, RESULTS = "README.md", "docs/results.md"
# Not the digits of a name such as P38.
_NUMBER = re.compile(r"(?<![\w.])(\d+(?:,\d{3})*(?:\.\d+)?(?:e-\d+)?)")


class Sentence(NamedTuple):
    text: str
    page: str = RESULTS


class Table(NamedTuple):
    # The start of its first line.
    header: str
    rows: Iterable[Sequence[object]]
    page: str = RESULTS


Passage = Sentence | Table


def _only(pattern: str, text: str, words: str, page: str) -> re.Match[str]:
    if len(found := list(re.finditer(pattern, text))) != 1:
        raise LookupError(
            f"{page} has {words!r} {len(found)} times. Reword it in scripts/doc_numbers too."
        )
    return found[0]


def refreshed(text: str, passage: Passage) -> str:
    if isinstance(passage, Table):
        pattern = rf"(?m)^{re.escape(passage.header)}.*\n\|-.*\n((?:\|.*\n)*)"
        start, end = _only(pattern, text, passage.header, passage.page).span(1)
        rows = "".join(f"| {' | '.join(map(str, row))} |\n" for row in passage.rows)
        return text[:start] + rows.replace("|  |", "| |") + text[end:]
    parts = _NUMBER.split(passage.text)
    words = (r"\s+".join(map(re.escape, part.split(" "))) for part in parts[::2])
    match = _only(_NUMBER.pattern.join(words), text, passage.text, passage.page)
    for group, number in reversed(list(enumerate(parts[1::2], 1))):
        text = text[: match.start(group)] + number + text[match.end(group) :]
    return text


def rounded(value: float, digits: int = 2) -> str:
    """To that many significant digits, but never short of the units."""
    return f"{value:,.{max(digits - len(str(int(value))), 0)}f}"


def scientific(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-")


def in_k(tokens: int) -> str:
    return f"{tokens // 1000}K" if tokens >= 1000 else str(tokens)
