"""One run in a release's notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from matplotlib.figure import Figure

from genesis_lab.report.changes import Change
from genesis_lab.report.summary import Summary


@dataclass(frozen=True)
class Chapter:
    name: str
    # Of its figure's files: unique, and safe in a path and in a link.
    stem: str
    summary: Summary
    changes: Sequence[Change] = ()
    # The comparison's verdict and then its notes, or why there is none.
    since: Sequence[str] = ()

    @cached_property
    def figure(self) -> Figure | None:
        return self.summary.draw()
