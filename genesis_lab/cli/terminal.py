"""Plain text for a terminal. Nothing in it is read as markup."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from genesis_lab.report.literal import single_line

WIDTH = 100


def escape_controls(text: str) -> str:
    """Returns the text with control characters as escapes, such as `\\x1b`.

    A name in a user's file must not move the terminal's cursor, or start a line of its own.
    """
    if text.isprintable():
        return text
    return "".join(char if single_line(char) == char else ascii(char)[1:-1] for char in text)


def wrap(text: str, prefix: str = "") -> list[str]:
    """Returns lines that hang under `prefix`. Flags and paths are never broken."""
    return textwrap.wrap(
        escape_controls(text),
        WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )


def say(text: str, prefix: str = "") -> None:
    """Prints the text as one wrapped paragraph, with a space for any control characters."""
    print("\n".join(wrap(single_line(text), prefix)))


def columns(rows: Iterable[Sequence[str]]) -> None:
    """Prints the rows with their cells aligned."""
    cells = [list(map(single_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def finding_lines(findings: Iterable[Mapping[str, str]]) -> Iterator[str]:
    """Yields each finding's level and message, with its advice below."""
    for finding in findings:
        label = f"{finding['level']}:".ljust(9)
        yield from wrap(finding["message"], label)
        yield from wrap(finding["advice"], " " * len(label) + "Try: ")
