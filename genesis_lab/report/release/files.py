"""A release as Markdown and CSV. Every name in them is escaped."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from genesis_lab.errors import InputError
from genesis_lab.files import write_atomically
from genesis_lab.report import comparison, style
from genesis_lab.report.changes import IMPROVEMENT, REGRESSION
from genesis_lab.report.literal import escape_markdown, escape_spreadsheet_cell
from genesis_lab.report.release.chapter import Chapter
from genesis_lab.report.summary import NUMBER_COLUMNS

NOTES, NUMBERS, FIGURES = "notes.md", "numbers.csv", "figures"


def overview(chapters: Sequence[Chapter]) -> pd.DataFrame:
    frame = pd.DataFrame({"run": c.name, "finding": f"{c.summary.headline}."} for c in chapters)
    if chapters[0].since:
        frame["since the previous run"] = [chapter.since[0] for chapter in chapters]
    return frame


def _table(frame: pd.DataFrame) -> str:
    rows = [frame.columns, *frame.to_numpy()]
    header, *body = (f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)
    return "\n".join([header, "|---" * frame.shape[1] + "|", *body])


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape_markdown(line)}" for line in lines)


def _paragraphs(chapter: Chapter) -> Iterator[str]:
    summary = chapter.summary
    yield f"## {escape_markdown(chapter.name)}"
    yield escape_markdown(summary.question)
    yield f"**{escape_markdown(summary.headline)}.**"
    if chapter.figure:
        yield f"![{escape_markdown(chapter.name)}]({FIGURES}/{chapter.stem}.png)"
    yield _bullets(summary.sentences)
    yield escape_markdown(summary.method)
    if chapter.since:
        yield "### Since the previous run"
        yield _bullets(chapter.since)
    if moved := [c for c in chapter.changes if c.verdict in (REGRESSION, IMPROVEMENT)]:
        yield _table(comparison.table(moved))


def notes(title: str, chapters: Sequence[Chapter]) -> str:
    parts = [f"# {escape_markdown(title)}", _table(overview(chapters))]
    parts += [part for chapter in chapters for part in _paragraphs(chapter) if part]
    return "\n\n".join(parts) + "\n"


def numbers(chapters: Sequence[Chapter]) -> str:
    rows = [
        {"run": chapter.name, **row, "method": chapter.summary.method}
        for chapter in chapters
        for row in chapter.summary.numbers.to_dict("records")
    ]
    frame = pd.DataFrame(rows, columns=["run", *NUMBER_COLUMNS, "method"])
    cells = frame.map(lambda cell: escape_spreadsheet_cell(cell) if isinstance(cell, str) else cell)
    return str(cells.to_csv(index=False, float_format="%.7g"))


def write(folder: Path, title: str, chapters: Sequence[Chapter]) -> None:
    """Earlier notes may have been edited, so they are moved aside and not replaced."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for chapter in chapters:
            if chapter.figure:
                style.save(chapter.figure, folder / FIGURES / chapter.stem)
        # Excel reads UTF-8 only after a BOM.
        for name, text in (
            (NOTES, notes(title, chapters)),
            (NUMBERS, f"\ufeff{numbers(chapters)}"),
        ):
            _keep_if_other(folder / name, text)
            write_atomically(folder / name, text)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None


def _keep_if_other(file: Path, text: str) -> None:
    if file.is_file() and file.read_bytes() != text.encode():
        spares = (file.with_stem(f"{file.stem}-{number}") for number in itertools.count(1))
        file.rename(next(spare for spare in spares if not spare.exists()))
