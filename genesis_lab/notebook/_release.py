"""What `release.ipynb` calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from genesis_lab import shipped
from genesis_lab.notebook._parameters import as_path
from genesis_lab.report import blocks, comparison
from genesis_lab.report.blocks import Block, paragraph
from genesis_lab.report.release import files
from genesis_lab.report.release.chapter import Chapter, chapters
from genesis_lab.report.style import Picture, picture

Places = str | Path | Sequence[str | Path] | None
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
            parts.append(picture(chapter.figure, None) if chapter.figure else nothing)
        return Gallery(parts)

    def changes(self) -> Block:
        each = {chapter.name: comparison.table(chapter.changes) for chapter in self._chapters}
        rows = pd.concat(each, names=["run"]).reset_index("run")
        return blocks.table(rows, "Nothing was compared. `previous` names the earlier runs.")

    def notes(self) -> Block:
        saved = f"{files.NOTES}, {files.NUMBERS} and {files.FIGURES}/"
        said = f"`out` now holds {saved}." if self._is_written else f"Set `out` to save {saved}."
        return blocks.hint(said) + paragraph(files.notes(self._title, self._chapters), "pre")


def _places(given: Any) -> list[Path]:
    if isinstance(given, list | tuple):
        return list(map(as_path, given))
    # A folder's own name may have a comma.
    words = [given] if as_path(given).exists() else map(str.strip, str(given).split(","))
    return [as_path(word) for word in words if word not in (None, "")]


def release(
    runs: Places = None,
    out: str | Path | None = None,
    *,
    previous: Places = None,
    title: str | None = None,
) -> Release:
    """Reads `runs`, or else three recorded ones, and boots nothing. It writes only into `out`."""
    places, earlier = ([] if given is None else _places(given) for given in (runs, previous))
    found = chapters(places or RECORDED, earlier)
    # papermill turns a title such as 1.0 into a number.
    heading = "Release notes" if title is None else str(title)
    if out is not None:
        files.write(as_path(out), heading, found)
    return Release(heading, found, out is not None)
