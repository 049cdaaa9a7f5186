"""Plain text for a terminal. Nothing in it is read as markup."""

import textwrap
from collections.abc import Iterable, Sequence

from genesis_lab.report.literal import single_line

WIDTH = 100


def say(text: str, bullet: str = "") -> None:
    wrapper = textwrap.TextWrapper(
        WIDTH, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False
    )
    print(wrapper.fill(single_line(text)))


def columns(rows: Iterable[Sequence[str]]) -> None:
    cells = [list(map(single_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
