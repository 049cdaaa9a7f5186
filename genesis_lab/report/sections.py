"""The base of what a study's notebook gets: a run's frames, and the sections of its report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genesis_lab.report import blocks, style
from genesis_lab.report.blocks import Block
from genesis_lab.report.frames import Frames
from genesis_lab.report.style import Picture
from genesis_lab.runs.search import RunT


class NothingMeasured(RuntimeError):
    """Every boot or candidate failed. The message names a cause."""


@dataclass(frozen=True)
class Origin:
    """How a notebook came by its run."""

    # Names the folder, and says whether it is a recording, a replay or just measured.
    label: str
    was_measured: bool = False
    # Where figures are saved, if they are.
    figures: Path | None = None
    why_nothing_measured: str | None = None


class Sections(Generic[RunT]):
    """Each section says which run it is from, since a notebook may hold an older one."""

    def __init__(self, run: RunT, origin: Origin, frames: Frames) -> None:
        self._run = run
        self._origin = origin
        self.frames = frames

    def __repr__(self) -> str:
        names = (name for name in dir(type(self)) if not name.startswith(("_", "raise_")))
        methods = ", ".join(f"{name}()" for name in names)
        return f"{self._origin.label}\nIts numbers: frames. Its report: {methods}."

    def raise_if_nothing_measured(self) -> None:
        """Fails a batch in which every boot or candidate failed. A replay never raises."""
        if self._origin.why_nothing_measured:
            raise NothingMeasured(self._origin.why_nothing_measured)

    def _block(self, block: Block) -> Block:
        return blocks.with_origin(block, self._origin.label)

    def _picture(self, figure: Figure, name: str, ax: Axes | None = None) -> Picture:
        """Saves the figure in the run under that name, unless it is in the reader's own `ax`."""
        if ax is None:
            if self._origin.figures:
                style.save(figure, self._origin.figures / name)
            style.add_footer_line(figure, self._origin.label)
        return Picture(figure, self._origin.label)
