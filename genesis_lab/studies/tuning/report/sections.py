"""What `tuning.ipynb` gets."""

import os

from matplotlib.axes import Axes

from genesis_lab.catalogue import tuning_table
from genesis_lab.catalogue.declaration import switch
from genesis_lab.errors import InputError
from genesis_lab.report import blocks
from genesis_lab.report.blocks import Block
from genesis_lab.report.frames import Frames
from genesis_lab.report.sections import Origin, Sections
from genesis_lab.report.style import Picture
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.folder import TuningRun
from genesis_lab.studies.tuning.report import curves, heat_maps, page
from genesis_lab.studies.tuning.report.shape_selection import ShapeNumbers


def parse_install(install: object) -> bool:
    """Reads the notebook's `install` parameter, which papermill may pass as text."""
    try:
        return switch(str(install))
    except ValueError as error:
        raise InputError(f"install={install!r}: {error}.") from None


class Tuning(Sections[TuningRun]):
    """A tuning run's frames, and the sections of its report.

    A picture's `shapes` is one number or several, as `setup` numbers them. With an `ax`, a picture
    draws its main panel there and saves nothing.
    """

    def __init__(self, run: TuningRun, origin: Origin, frames: Frames, install: bool) -> None:
        super().__init__(run, origin, frames)
        self._install = install

    def setup(self) -> Block:
        """Shows where the run was measured, its shapes, and the values of its knobs."""
        return self._block(page.setup(self._run))

    def answer(self) -> Block:
        """Says which settings won at each shape, and by how much."""
        return self._block(page.answer(self._run))

    def heat_maps(self, shapes: ShapeNumbers = (), ax: Axes | None = None) -> Picture | Block:
        """Draws the grid, two knobs at a time. An `ax` takes one shape's first two knobs."""
        figure = heat_maps.draw(self._run, shapes, ax)
        if figure is None:
            return self._nothing_to_show("There is nothing to draw: the grid has not been tried.")
        return self._picture(figure, "grid", ax)

    def times(self, shapes: ShapeNumbers = (), ax: Axes | None = None) -> Picture | Block:
        """Draws the time per call of the winner, the default and the rivals."""
        figure = curves.times(self._run, shapes, ax)
        return self._no_winner() if figure is None else self._picture(figure, "times", ax)

    def bandwidth(self, shapes: ShapeNumbers = (), ax: Axes | None = None) -> Picture | Block:
        """Draws the share of memory bandwidth that the winner, the default and the rivals use."""
        figure = curves.bandwidth(self._run, shapes, ax)
        return self._no_winner() if figure is None else self._picture(figure, "bandwidth", ax)

    def candidates(self) -> Block:
        """Shows each shape's best candidates and its default, as they were screened."""
        return self._block(page.best_candidates(self._run))

    def failures(self) -> Block:
        """Shows the candidates and rivals that failed, with their causes."""
        return self._block(page.failures(self._run))

    def table(self) -> Block:
        """Adds the winners to the user's tuning table if `install` is on, and says what it did."""
        entries = tables.entries(self._run)
        installed_at = None
        if entries and self._install:
            installed_at = tuning_table.add_to_user_table(entries, os.environ)
        return self._block(page.table(self._run, installed_at))

    def _no_winner(self) -> Block:
        if self._run.is_timed:
            return self._nothing_to_show("There is nothing to draw without a winner.")
        return self._nothing_to_show("No GPU was used, so nothing was timed.")

    def _nothing_to_show(self, reason: str) -> Block:
        return self._block(blocks.nothing_to_show(reason))


def open_sections(
    run: TuningRun, origin: Origin, frames: Frames, install: bool | None = None
) -> Tuning:
    """Returns a run's sections. Unless `install` is set, it is on only after measuring."""
    return Tuning(run, origin, frames, origin.was_measured if install is None else install)
