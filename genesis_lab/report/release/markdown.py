"""A release's notes as Markdown. Every name in them is escaped."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from genesis_lab.report import comparison
from genesis_lab.report.changes import IMPROVEMENT, REGRESSION
from genesis_lab.report.literal import escape_markdown
from genesis_lab.report.release import tables
from genesis_lab.report.release.chapter import Chapter, Comparison
from genesis_lab.runs import paths

# The notes link to their figures in this folder.
FIGURES = "figures"


def _table(frame: pd.DataFrame) -> str:
    rows = [frame.columns, *frame.to_numpy()]
    header, *body = (f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)
    return "\n".join([header, "|---" * frame.shape[1] + "|", *body])


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape_markdown(line)}" for line in lines)


def _comparison_paragraphs(compared: Comparison) -> Iterator[str]:
    previous = compared.previous_folder.name
    if paths.is_recording(compared.previous_folder):
        previous = f"the shipped recording {previous}"
    headline = comparison.headline(compared.changes)
    yield "### Since the previous run"
    yield _bullets([f"{headline}.", f"The previous run is {previous}.", *compared.notes])
    changed = [change for change in compared.changes if change.verdict in (REGRESSION, IMPROVEMENT)]
    if changed:
        yield _table(comparison.table(changed))


def _chapter_paragraphs(chapter: Chapter) -> Iterator[str]:
    summary = chapter.summary
    yield f"## {escape_markdown(chapter.name)}"
    yield escape_markdown(summary.question)
    yield f"**{escape_markdown(summary.headline)}.**"
    if chapter.figure:
        yield f"![{escape_markdown(chapter.name)}]({FIGURES}/{chapter.figure_stem}.png)"
    yield _bullets(summary.sentences)
    yield escape_markdown(summary.method)
    if paths.is_recording(chapter.folder):
        yield "This run is a recording that ships with genesis-lab."
    if chapter.comparison:
        yield from _comparison_paragraphs(chapter.comparison)


def notes(title: str, chapters: Sequence[Chapter]) -> str:
    """Returns the text of `notes.md`. It is meant to be shared, so it holds no run's path."""
    paragraphs = [
        f"# {escape_markdown(title)}",
        _table(tables.findings(chapters)),
        _bullets(tables.not_compared(chapters)),
    ]
    for chapter in chapters:
        paragraphs += _chapter_paragraphs(chapter)
    return "\n\n".join(filter(None, paragraphs)) + "\n"
