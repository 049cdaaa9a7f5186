"""Headers of two rows, which spreadsheets save for merged cells and for a row of units."""

from collections import Counter
from collections.abc import Sequence


def is_two_rows(upper: Sequence[str], lower: Sequence[str]) -> bool:
    """Returns whether two rows without numbers, just above the data, are one header.

    Otherwise the upper one is a title, or the lower one is data.
    """
    filled = [index for index, cell in enumerate(upper) if cell]
    if len(upper) != len(lower) or len(filled) < 2:
        return False
    names = [cell for cell in lower if cell]
    lower_repeats_names = len(set(names)) < len(names)
    # Groups start to the right of the labels' columns, and units leave those columns empty.
    has_groups = lower_repeats_names and any(lower[: filled[0]])
    return has_groups or not lower[filled[0]]


def join(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """Returns one name per column. A group's name goes before those of its several columns."""
    # A merged cell is saved as its text, followed by empty cells.
    groups = [upper[0]]
    for cell in upper[1:]:
        groups.append(cell or groups[-1])
    sizes = Counter(group for group, name in zip(groups, lower, strict=True) if name)
    return [
        f"{group} {name}".strip() if name and sizes[group] > 1 else cell or name
        for cell, group, name in zip(upper, groups, lower, strict=True)
    ]
