"""One run in a release's notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure

from genesis_lab.report.changes import Change
from genesis_lab.report.summary import Summary


@dataclass(frozen=True)
class Comparison:
    """How a run differs from its previous run."""

    previous_folder: Path
    changes: Sequence[Change]
    # What else could explain a change, or hide one.
    notes: Sequence[str]


@dataclass(frozen=True)
class Chapter:
    # As in the frames' `run` column: unique within the release.
    name: str
    folder: Path
    # Names its figure's files: unique, and safe in a path and in a link.
    figure_stem: str
    summary: Summary
    comparison: Comparison | None = None
    # Set when there are previous runs, but none that this run can be compared with.
    not_compared_reason: str | None = None

    @property
    def changes(self) -> Sequence[Change]:
        return self.comparison.changes if self.comparison else ()

    @cached_property
    def figure(self) -> Figure | None:
        return self.summary.draw()
