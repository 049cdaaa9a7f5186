"""The numbers in a table, whichever decimal mark it uses."""

import re
from collections.abc import Iterable
from typing import Any

from genesis_lab.errors import InputError

LOOKS_LIKE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' \u202f\u2019]{0,24}(?:[eE][-+]?\d\d?)?")
_FORMS = {
    mark: re.compile(
        rf"[-+\u2212]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}' \u202f\u2019]\d{{3}})+)"
        rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d\d?)?"
    )
    for mark, other in (".,", ",.")
}
_EMPTY = ("", "-", "n/a", "na", "nan", "null", "none", "#n/a")


def _read(cell: str, mark: str) -> int | float | None:
    if not (LOOKS_LIKE.fullmatch(cell) and _FORMS[mark].fullmatch(cell)):
        return None
    text = re.sub(rf"[^-\deE{mark}]", "", cell.replace("\u2212", "-")).replace(",", ".")
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    each = ([mark for mark in _FORMS if _read(cell, mark) is not None] for cell in {*cells})
    return {marks[0] for marks in each if len(marks) == 1}


def typed(columns: dict[str, list[str]], lines: list[int], separator: str) -> dict[str, list[Any]]:
    """1,234 is read by what its column shows, or else the table. Nothing is guessed."""
    shown = {name: _marks(cells) for name, cells in columns.items()}
    in_table = set[str]().union(*shown.values())

    def value(cell: str, name: str, line: int) -> Any:
        readings = {mark: n for mark in _FORMS if (n := _read(cell, mark)) is not None}
        if len({*readings.values()}) < 2:
            return next(iter(readings.values()), None if cell.lower() in _EMPTY else cell)
        # Where a comma is the decimal mark, spreadsheets separate with semicolons.
        usual = {"."} if "." in cell and separator != ";" else set()
        if len(marks := shown[name] or in_table or usual) != 1:
            raise InputError(
                f"line {line}: {cell!r} in {name} could be {readings['.']} or {readings[',']}. "
                "Save it without thousands separators, with commas between cells."
            )
        return readings[min(marks)]

    return {
        name: [value(cell, name, line) for cell, line in zip(cells, lines, strict=True)]
        for name, cells in columns.items()
    }
