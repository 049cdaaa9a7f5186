"""A table of results, as a spreadsheet or a person saved it."""

import csv
import io
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

from genesis_lab.diagnose.results import csv_numbers
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, listing, sorted_findings

MAX_BYTES, MAX_COLUMNS, MAX_TITLE_ROWS = 4 * 2**20, 200, 20
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
# A row's line in the file, and its cells.
Row = tuple[int, list[str]]


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    # Neither empty rows, nor the rule under a Markdown header.
    return [row for row in rows if not re.fullmatch(r"(:?-{3,}:?)*", "".join(row[1]))]


def _from_header(rows: list[Row]) -> list[Row]:
    """The header is the fullest row without a number above the data."""
    filled = [sum(map(bool, cells)) for _, cells in rows[:MAX_TITLE_ROWS]]
    words = [
        not any(map(csv_numbers.LOOKS_LIKE.fullmatch, cells)) for _, cells in rows[: len(filled)]
    ]
    # A row of data is as full as the usual one. A title that holds a number is not.
    usual = max(statistics.multimode(filled), default=0)
    first = next((at for at, n in enumerate(filled) if n >= usual and not words[at]), len(filled))
    at = max((at for at in range(first) if words[at]), key=filled.__getitem__, default=None)
    return rows[at:] if at is not None and filled[at] > 1 else []


def _table(text: str) -> tuple[str, list[Row]]:
    tables = {mark: _from_header(_rows(text, mark)) for mark in SEPARATORS if mark in text}
    scores = {
        mark: (sum(len(cells) == len(rows[0][1]) for _, cells in rows), len(rows[0][1]))
        for mark, rows in tables.items()
        if len(rows) > 1
    }
    if not scores:
        raise InputError("no header of two or more column names, with rows below it, was found.")
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        names = " and ".join(SEPARATORS[mark] for mark in best)
        raise InputError(f"{names} both split it into columns. Quote the cells that hold either.")
    return best[0], tables[best[0]]


def _columns(header: Row, body: list[Row]) -> dict[str, int]:
    """Each name in snake case, and its place."""
    columns: dict[str, int] = {}
    for at, cell in enumerate(header[1]):
        name = re.sub(r"[\W_]+", "_", cell.lower()).strip("_") or cell
        if name in columns:
            raise InputError(f"line {header[0]}: two columns are named {name!r}.")
        if name or any(any(cells[at : at + 1]) for _, cells in body):
            columns[name or f"column_{at + 1}"] = at
    if len(columns) > MAX_COLUMNS:
        raise InputError(f"it has over {MAX_COLUMNS} columns.")
    for line, cells in body:
        if any(cells[len(header[1]) :]):
            raise InputError(
                f"line {line} has more cells than the header. Quote any that holds the separator."
            )
    return columns


def _findings(columns: dict[str, list[Any]], lines: list[int]) -> Iterator[Finding]:
    for name, values in columns.items():
        texts = [line for line, v in zip(lines, values, strict=True) if isinstance(v, str)]
        if texts and len(texts) < sum(isinstance(value, int | float) for value in values):
            message = (
                f"The column {name} has text among its numbers, on line {listing(map(str, texts))}."
            )
            yield Finding("warning", message, "Mend or empty those cells.")
        spellings: dict[str, set[str]] = {}
        for text in {value for value in values if isinstance(value, str)}:
            folded = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
            spellings.setdefault(folded, set()).add(text)
        if alike := sorted(sorted(own) for own in spellings.values() if len(own) > 1):
            message = (
                f"The column {name} has {' and '.join(map(ascii, alike[0]))}, read as different."
            )
            yield Finding("warning", message, "Spell them alike, if they are the same.")
    if {"arm", "boot"} <= columns.keys():
        boots = Counter(arm for arm, _ in {*zip(columns["arm"], columns["boot"], strict=True)})
        if lone := sorted(str(arm) for arm, count in boots.items() if count == 1):
            message = f"One boot gives no verdict, and that is all there is of {listing(lone)}."
            yield Finding("warning", message, "Boot each arm at least three times.")
    message = "genesis_lab.analysis.effects gives verdicts from the columns arm, boot and value."
    yield Finding("note", message)


def inspect(text: str) -> dict[str, Any]:
    separator, (header, *rest) = _table(text)
    # A table that was pasted together repeats its header.
    body = [row for row in rest if row[1] != header[1]]
    findings = []
    while len(body) > 1 and _TOTAL.fullmatch(next(filter(None, body[-1][1]))):
        findings.append(
            Finding("note", f"Line {body.pop()[0]} sums up the others, and is left out.")
        )
    places, lines = _columns(header, body), [line for line, _ in body]
    cells = {name: ["".join(row[at : at + 1]) for _, row in body] for name, at in places.items()}
    columns = csv_numbers.typed(cells, lines, separator)
    return {
        "kind": "results_csv",
        "columns": list(columns),
        "rows": [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ],
        "findings": sorted_findings([*findings, *_findings(columns, lines)]),
    }
