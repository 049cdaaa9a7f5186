"""Reads a table of results, as a spreadsheet or a person saved it."""

import csv
import io
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from genesis_lab.diagnose.results import csv_header, csv_numbers
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, join_truncated, sorted_findings

MAX_BYTES = 4 * 2**20
MAX_COLUMNS = 200
MAX_TITLE_ROWS = 20
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """Returns the cell's text, which is empty beyond the end of a short row."""
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def has_number(self) -> bool:
        return any(map(csv_numbers.is_number_like, self.cells))


def _split_rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    # Neither empty rows, nor the rule under a Markdown header.
    return [row for row in rows if not re.fullmatch(r"(:?-{3,}:?)*", "".join(row.cells))]


def _has_two_row_header(rows: list[Row]) -> bool:
    is_above_data = [row.has_number for row in rows[:3]] == [False, False, True]
    return is_above_data and csv_header.is_two_rows(rows[0].cells, rows[1].cells)


def _skip_to_header(rows: list[Row]) -> list[Row]:
    """Returns the rows from the header on: the fullest row without a number above the data."""
    top = rows[:MAX_TITLE_ROWS]
    filled = [sum(map(bool, row.cells)) for row in top]
    has_number = [row.has_number for row in top]
    # A row of data is as full as the usual one. A title that holds a number is not.
    usual = max(statistics.multimode(filled), default=0)
    data_rows = (
        index for index, count in enumerate(filled) if count >= usual and has_number[index]
    )
    first_data = next(data_rows, len(top))
    candidates = [index for index in range(first_data) if not has_number[index]]
    if first_data >= 2 and _has_two_row_header(rows[first_data - 2 :]):
        return rows[first_data - 2 :]
    header = max(candidates, key=filled.__getitem__, default=None)
    return rows[header:] if header is not None and filled[header] > 1 else []


def _separator_score(rows: list[Row]) -> tuple[int, int]:
    """Returns how many rows are as wide as the header, and then that width."""
    width = len(rows[0].cells)
    return sum(len(row.cells) == width for row in rows), width


def _detect_table(text: str) -> tuple[str, list[Row]]:
    """Returns the separator that splits the text best, and the rows from the header on."""
    tables = {
        separator: _skip_to_header(_split_rows(text, separator))
        for separator in SEPARATORS
        if separator in text
    }
    scores = {
        separator: _separator_score(rows) for separator, rows in tables.items() if len(rows) > 1
    }
    if not scores:
        raise InputError("no header of two or more column names, with rows below it, was found.")
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        names = " and ".join(SEPARATORS[separator] for separator in best)
        raise InputError(f"{names} both split it into columns. Quote the cells that hold either.")
    return best[0], tables[best[0]]


def _column_indices(header: Row, body: list[Row]) -> dict[str, int]:
    """Returns each column's index by its name in snake case. Empty columns are left out."""
    indices: dict[str, int] = {}
    for index, cell in enumerate(header.cells):
        name = re.sub(r"[\W_]+", "_", cell.lower()).strip("_") or cell
        if name in indices:
            raise InputError(f"line {header.line}: two columns are named {name!r}.")
        if name or any(row.cell(index) for row in body):
            indices[name or f"column_{index + 1}"] = index
    if len(indices) > MAX_COLUMNS:
        raise InputError(f"it has over {MAX_COLUMNS} columns.")
    for line, cells in body:
        if any(cells[len(header.cells) :]):
            raise InputError(
                f"line {line} has more cells than the header. Quote any that holds the separator."
            )
    return indices


def _column_findings(name: str, values: list[Any], line_numbers: list[int]) -> Iterator[Finding]:
    cells = zip(line_numbers, values, strict=True)
    text_lines = [str(line) for line, value in cells if isinstance(value, str)]
    if text_lines and len(text_lines) < sum(isinstance(value, int | float) for value in values):
        message = (
            f"The column {name} has text among its numbers, on line {join_truncated(text_lines)}."
        )
        yield Finding("warning", message, "Correct or empty those cells.")
    spellings: dict[str, set[str]] = {}
    for text in {value for value in values if isinstance(value, str)}:
        folded = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        spellings.setdefault(folded, set()).add(text)
    if lookalikes := [sorted(group) for group in spellings.values() if len(group) > 1]:
        example = " and ".join(map(ascii, min(lookalikes)))
        message = f"The column {name} has {example}, read as different."
        yield Finding("warning", message, "Spell them alike, if they are the same.")


def _table_findings(columns: dict[str, list[Any]], line_numbers: list[int]) -> Iterator[Finding]:
    for name, values in columns.items():
        yield from _column_findings(name, values, line_numbers)
    if {"arm", "boot"} <= columns.keys():
        boots = set(zip(columns["arm"], columns["boot"], strict=True))
        boots_per_arm = Counter(arm for arm, _ in boots)
        if booted_once := sorted(str(arm) for arm, count in boots_per_arm.items() if count == 1):
            names = join_truncated(booted_once)
            message = f"These arms have only one boot, which gives no verdict: {names}."
            yield Finding("warning", message, "Boot each arm at least three times.")
    message = "genesis_lab.analysis.effects gives verdicts from the columns arm, boot and value."
    yield Finding("note", message)


def inspect(text: str) -> dict[str, Any]:
    """Returns the report on a table, with one dict per row."""
    separator, table = _detect_table(text)
    header = table[0]
    header_cells = [header.cells]
    findings = []
    if _has_two_row_header(table):
        header_cells.append(table[1].cells)
        header = Row(header.line, csv_header.join(*header_cells))
        findings.append(Finding("note", f"Line {table[1].line} is read as part of the header."))
    # A table that was pasted together repeats its header.
    body = [row for row in table if row.cells not in header_cells]
    while len(body) > 1 and _TOTAL_LABEL.fullmatch(next(filter(None, body[-1].cells))):
        total = body.pop()
        findings.append(Finding("note", f"Line {total.line} sums up the others, and is left out."))
    indices = _column_indices(header, body)
    line_numbers = [row.line for row in body]
    cells = {name: [row.cell(index) for row in body] for name, index in indices.items()}
    columns = csv_numbers.parse_columns(cells, line_numbers, separator)
    rows = zip(*columns.values(), strict=True)
    return {
        "kind": "results_csv",
        "columns": list(columns),
        "rows": [dict(zip(columns, values, strict=True)) for values in rows],
        "findings": sorted_findings([*findings, *_table_findings(columns, line_numbers)]),
    }
