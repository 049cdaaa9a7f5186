"""What `release.ipynb` calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from genesis_lab import shipped
from genesis_lab.report import blocks, comparison
from genesis_lab.report.blocks import Block, paragraph
from genesis_lab.report.release import files
from genesis_lab.report.release.chapter import Chapter
from genesis_lab.report.style import Picture
from genesis_lab.runs import paths
from genesis_lab.runs.paths import Places, as_path
from genesis_lab.studies.release import chapters

RECORDED = (shipped.RECORDED_QUICKSTART, shipped.RECORDED_FULL_CONTEXT, shipped.RECORDED_TUNING)


@dataclass(frozen=True)
class Gallery:
    parts: Sequence[Block | Picture]

    def _ipython_display_(self) -> None:
        from IPython import display

        display.display(*self.parts)  # type: ignore[no-untyped-call]


class Release:
    """Several runs, as the parts of their notes."""

    def __init__(self, title: str, found: Sequence[Chapter], is_written: bool) -> None:
        self._title, self._chapters, self._is_written = title, found, is_written

    def overview(self) -> Block:
        return paragraph(self._title, "h3") + blocks.table(files.overview(self._chapters))

    def figures(self) -> Gallery:
        parts: list[Block | Picture] = []
        for chapter in self._chapters:
            parts.append(paragraph(chapter.name, "h3"))
            nothing = paragraph("It has nothing to draw.")
            parts.append(Picture(chapter.figure) if chapter.figure else nothing)
        return Gallery(parts)

    def changes(self) -> Block:
        each = {chapter.name: comparison.table(chapter.changes) for chapter in self._chapters}
        rows = pd.concat(each, names=["run"]).reset_index("run")
        return blocks.table(rows, "Nothing was compared. `previous` names the earlier runs.")

    def notes(self) -> Block:
        saved = f"{files.NOTES}, {files.NUMBERS} and {files.FIGURES}/"
        said = f"`out` now holds {saved}." if self._is_written else f"Set `out` to save {saved}."
        return blocks.hint(said) + paragraph(files.notes(self._title, self._chapters), "pre")


def release(
    runs: Places = None,
    out: str | Path | None = None,
    *,
    previous: Places = None,
    title: str | None = None,
) -> Release:
    """Reads `runs`, or else three recorded ones, and boots nothing. It writes only into `out`."""
    found = chapters(runs if paths.find_runs(runs) else RECORDED, previous)
    # papermill turns a title such as 1.0 into a number.
    heading = "Release notes" if title is None else str(title)
    if out is not None:
        files.write(as_path(out), heading, found)
    return Release(heading, found, out is not None)
