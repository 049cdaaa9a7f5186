"""The tables of a release: its findings, its main numbers, and what changed."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from genesis_lab.report import comparison
from genesis_lab.report.frames import NUMBER, TEXT, Column, FrameSpec
from genesis_lab.report.provenance import join_with_and
from genesis_lab.report.release.chapter import Chapter

_SUBJECT = Column("subject", TEXT, "An arm, or a kernel's shape.")
_MEASURE = Column("measure", TEXT, "What was measured.")
_BOUNDS = (
    Column("low", NUMBER, "The lower bound of the ratio's 95% interval, if it has one."),
    Column("high", NUMBER, "The upper bound of that interval."),
)
_NUMBER_COLUMNS = (
    _SUBJECT,
    _MEASURE,
    Column("value", NUMBER, "The result, in the row's unit."),
    Column("unit", TEXT, "The value's unit."),
    Column("ratio", NUMBER, "Speed over that of the run's baseline arm, or the kernel's default."),
    *_BOUNDS,
    Column("verdict", TEXT, "The run's own verdict, where its study gives one."),
    Column("method", TEXT, "Where the run was measured, and what it emulated."),
)
_CHANGE_COLUMNS = (
    Column("previous", TEXT, "The folder name of the run that it was compared with."),
    _SUBJECT,
    _MEASURE,
    Column("before", TEXT, "The previous run's result, as text."),
    Column("after", TEXT, "This run's result, as text."),
    Column("ratio", NUMBER, "For a speed: after over before, so that less than 1 is slower."),
    *_BOUNDS,
    Column("verdict", TEXT, "regression, improvement, same or undecided."),
)


def findings(chapters: Sequence[Chapter]) -> pd.DataFrame:
    """Returns each run's headline, and that of its comparison if any run has one."""
    table = pd.DataFrame(
        {"run": chapter.name, "finding": f"{chapter.summary.headline}."} for chapter in chapters
    )
    if any(chapter.comparison for chapter in chapters):
        table["since the previous run"] = [
            f"{comparison.headline(chapter.changes)}." if chapter.comparison else ""
            for chapter in chapters
        ]
    return table


def not_compared(chapters: Sequence[Chapter]) -> list[str]:
    """Returns a line per reason for not comparing, which names all the runs that it applies to."""
    names_by_reason: dict[str, list[str]] = {}
    for chapter in chapters:
        if chapter.not_compared_reason:
            names_by_reason.setdefault(chapter.not_compared_reason, []).append(chapter.name)
    return [
        f"Not compared ({join_with_and(names)}): {reason}"
        for reason, names in names_by_reason.items()
    ]


def changes(chapters: Sequence[Chapter]) -> pd.DataFrame:
    """Returns the table of `genesis-lab compare` for all the runs, with a `run` column."""
    by_run = {chapter.name: comparison.table(chapter.changes) for chapter in chapters}
    return pd.concat(by_run, names=["run"]).reset_index("run")


def _number_rows(chapter: Chapter) -> list[dict[str, Any]]:
    summary = chapter.summary
    return [{**row, "method": summary.method} for row in summary.numbers.to_dict("records")]


def _change_rows(chapter: Chapter) -> list[dict[str, Any]]:
    if chapter.comparison is None:
        return []
    previous = chapter.comparison.previous_folder.name
    return [{"previous": previous, **asdict(change)} for change in chapter.changes]


def numbers(chapters: Sequence[Chapter]) -> pd.DataFrame:
    """Returns the rows of `numbers.csv`."""
    rows = [{"run": chapter.name, **row} for chapter in chapters for row in _number_rows(chapter)]
    return pd.DataFrame(rows, columns=["run", *(column.name for column in _NUMBER_COLUMNS)])


def frame_specs(chapter: Chapter) -> tuple[FrameSpec, FrameSpec]:
    """Returns the frames that a release adds to those of this run's study."""
    return (
        FrameSpec(
            "numbers",
            "one of a run's main results, as in numbers.csv",
            _NUMBER_COLUMNS,
            lambda _run: _number_rows(chapter),
        ),
        FrameSpec(
            "changes",
            "a measurement, compared with the previous run's",
            _CHANGE_COLUMNS,
            lambda _run: _change_rows(chapter),
        ),
    )
