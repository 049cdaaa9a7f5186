"""Parses the numbers in a table, whichever decimal mark it uses."""

import re
from collections.abc import Iterable
from typing import Any

from genesis_lab.errors import InputError

_NUMBER_LIKE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' \u202f\u2019]{0,24}(?:[eE][-+]?\d\d?)?")
_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"[-+\u2212]?(?:\d*|[1-9]\d{{0,2}}(?:[{grouping}' \u202f\u2019]\d{{3}})+)"
        rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d\d?)?"
    )
    for mark, grouping in (".,", ",.")
}
_EMPTY_CELLS = ("", "-", "n/a", "na", "nan", "null", "none", "#n/a")
# As Chinese and Japanese keyboards type them. NFKC would also make a digit of a superscript.
_FROM_FULL_WIDTH = {ord(char) + 0xFEE0: char for char in "0123456789.,+-"}


def is_number_like(cell: str) -> bool:
    return bool(_NUMBER_LIKE.fullmatch(cell.translate(_FROM_FULL_WIDTH)))


def _parse_number(cell: str, mark: str) -> int | float | None:
    cell = cell.translate(_FROM_FULL_WIDTH)
    if not (_NUMBER_LIKE.fullmatch(cell) and _NUMBER_BY_MARK[mark].fullmatch(cell)):
        return None
    text = re.sub(rf"[^-\deE{mark}]", "", cell.replace("\u2212", "-")).replace(",", ".")
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _readings(cell: str) -> dict[str, int | float]:
    """Returns the cell's value under each decimal mark with which it is a number."""
    numbers = {mark: _parse_number(cell, mark) for mark in _NUMBER_BY_MARK}
    return {mark: number for mark, number in numbers.items() if number is not None}


def _evident_marks(cells: Iterable[str]) -> set[str]:
    """Returns the decimal marks that some cell can only be read with."""
    marks: set[str] = set()
    for readings in map(_readings, set(cells)):
        if len(readings) == 1:
            marks.update(readings)
    return marks


def parse_columns(
    columns: dict[str, list[str]], line_numbers: list[int], separator: str
) -> dict[str, list[Any]]:
    """Returns the columns with numbers parsed, and None for empty cells.

    An ambiguous cell such as 1,234 follows the other cells of its column, or else of the table.
    Nothing is guessed: if they do not tell, it raises InputError.
    """
    column_marks = {name: _evident_marks(cells) for name, cells in columns.items()}
    table_marks = set[str]().union(*column_marks.values())

    def parse_cell(cell: str, name: str, line: int) -> int | float | str | None:
        readings = _readings(cell)
        if not readings:
            return None if cell.lower() in _EMPTY_CELLS else cell
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        # Where a comma is the decimal mark, spreadsheets separate with semicolons.
        default_marks = {"."} if "." in cell and separator != ";" else set()
        marks = column_marks[name] or table_marks or default_marks
        if len(marks) != 1:
            raise InputError(
                f"line {line}: {cell!r} in {name} could be {readings['.']} or {readings[',']}. "
                "Save it without thousands separators, with commas between cells."
            )
        (mark,) = marks
        return readings[mark]

    return {
        name: [parse_cell(cell, name, line) for cell, line in zip(cells, line_numbers, strict=True)]
        for name, cells in columns.items()
    }
