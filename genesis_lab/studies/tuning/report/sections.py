"""What `tuning.ipynb` gets."""

import os
from collections.abc import Sequence

from matplotlib.figure import Figure

from genesis_lab.catalogue import tuning_table
from genesis_lab.catalogue.declaration import switch
from genesis_lab.errors import InputError
from genesis_lab.report.blocks import Block
from genesis_lab.report.frames import Frames
from genesis_lab.report.sections import Origin, Sections
from genesis_lab.report.style import Picture
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.folder import TuningRun
from genesis_lab.studies.tuning.report import curves, heat_maps, page


def parse_install(install: object) -> bool:
    """Reads the notebook's `install` parameter, which papermill may pass as text."""
    try:
        return switch(str(install))
    except ValueError as error:
        raise InputError(f"install={install!r}: {error}.") from None


class Tuning(Sections[TuningRun]):
    """A figure's `shapes` are numbered as in `setup`."""

    def __init__(
        self, run: TuningRun, origin: Origin, frames: Frames, install: bool | None
    ) -> None:
        super().__init__(run, origin, frames)
        self._install = origin.was_measured if install is None else install
        entries = tables.entries(run)
        if origin.was_measured and entries and os.access(run.folder, os.W_OK):
            tuning_table.write(run.folder / "table.json", entries)

    def heat_maps(self, shapes: Sequence[int] = ()) -> Picture | Block:
        return self._picture_or_reason(heat_maps.draw(self._run, shapes), "grid")

    def times(self, shapes: Sequence[int] = ()) -> Picture | Block:
        return self._picture_or_reason(curves.times(self._run, shapes), "times")

    def bandwidth(self, shapes: Sequence[int] = ()) -> Picture | Block:
        return self._picture_or_reason(curves.bandwidth(self._run, shapes), "bandwidth")

    def _picture_or_reason(self, figure: Figure | None, name: str) -> Picture | Block:
        if figure is None:
            return self._block(page.nothing_to_draw(self._run))
        return self._picture(figure, name)

    def table(self) -> Block:
        """Adds the winners to the user's tuning table, if `install` was on."""
        entries = tables.entries(self._run)
        installed = None
        if entries and self._install:
            installed = tuning_table.add_to_users(entries, os.environ)
        return self._block(page.table(self._run, installed))

    def setup(self) -> Block:
        return self._block(page.setup(self._run))

    def answer(self) -> Block:
        return self._block(page.answer(self._run))

    def candidates(self) -> Block:
        return self._block(page.best_candidates(self._run))

    def failures(self) -> Block:
        return self._block(page.failures(self._run))
