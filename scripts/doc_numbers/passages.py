"""Finds a sentence or a table in a page by its words, and replaces its numbers.

So a passage needs no marker, and the text around it is edited as usual.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

README = "README.md"
RESULTS = "docs/results.md"
# Not the digits of a name such as P38.
_NUMBER = re.compile(r"(?<![\w.])(\d+(?:,\d{3})*(?:\.\d+)?(?:e-\d+)?)")


class Sentence(NamedTuple):
    """Words that occur once in the page, with the numbers that they should hold."""

    text: str
    page: str = RESULTS


class Table(NamedTuple):
    """The rows of the one table in the page whose first line starts with `header`."""

    header: str
    rows: Iterable[Sequence[object]]
    page: str = RESULTS


Passage = Sentence | Table


def locate(text: str, passage: Passage) -> re.Match[str]:
    """Returns the passage's only match. Its groups are a table's rows, or a sentence's numbers."""
    if isinstance(passage, Table):
        words = passage.header
        pattern = rf"(?m)^{re.escape(words)}.*\n\|-.*\n((?:\|.*\n)*)"
    else:
        words = passage.text
        between_numbers = _NUMBER.split(words)[::2]
        # A line may break at any space.
        patterns = (r"\s+".join(map(re.escape, part.split(" "))) for part in between_numbers)
        pattern = _NUMBER.pattern.join(patterns)
    matches = list(re.finditer(pattern, text))
    if len(matches) != 1:
        raise LookupError(
            f"{passage.page} has {words!r} {len(matches)} times. "
            "Reword it in scripts/doc_numbers too."
        )
    return matches[0]


def refresh_passage(text: str, passage: Passage) -> str:
    """Returns the page's text with the passage's rows or numbers in place of the old ones."""
    match = locate(text, passage)
    if isinstance(passage, Table):
        rows = "".join(f"| {' | '.join(map(str, row))} |\n" for row in passage.rows)
        replacements = [rows.replace("|  |", "| |")]
    else:
        replacements = _NUMBER.findall(passage.text)
    # From the end, so that the earlier offsets stay valid.
    for group, replacement in reversed(list(enumerate(replacements, 1))):
        text = text[: match.start(group)] + replacement + text[match.end(group) :]
    return text
