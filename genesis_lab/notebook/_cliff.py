"""What `cliff.ipynb` calls."""

import os
from pathlib import Path
from typing import Any

from genesis_lab import shipped
from genesis_lab.notebook import _status
from genesis_lab.notebook._parameters import as_path, check_budget
from genesis_lab.report import real_use
from genesis_lab.report.blocks import Block
from genesis_lab.report.style import Picture, picture
from genesis_lab.runs import executor, folder
from genesis_lab.studies.cliff import experiment as cliff_experiment
from genesis_lab.studies.cliff import search as study
from genesis_lab.studies.cliff.experiment import CliffExperiment
from genesis_lab.studies.cliff.report import cliff_map, page
from genesis_lab.studies.cliff.report.findings import CliffRun


class Cliff(_status.Report):
    """A run, as the parts of its report."""

    def __init__(self, run: CliffRun, figures: Path | None, why_empty: str | None = None) -> None:
        super().__init__(why_empty)
        self._run, self._figures = run, figures

    def setup(self) -> Block:
        return page.setup(self._run)

    def figure(self) -> Picture:
        """The map. It is also saved in the run's `figures/`, as PNG and SVG."""
        return picture(cliff_map.draw(self._run), self._figures and self._figures / "cliff")

    def answer(self) -> Block:
        return page.answer(self._run)

    def edges(self) -> Block:
        return page.edges(self._run)

    def memory(self) -> Block:
        return page.memory(self._run)

    def probes(self) -> Block:
        return page.probes(self._run)

    def real_use(self) -> Block:
        return real_use.section(self._run)

    def receipts(self) -> Block:
        return page.receipts(self._run)

    def failures(self) -> Block:
        return page.failures(self._run)


def measure(
    experiment: str | Path | None,
    out: str | Path | None,
    budget_minutes: float | None = None,
    **overrides: Any,
) -> CliffRun:
    """Without an experiment, it is that of the run in `out`, or else the overrides alone."""
    check_budget(budget_minutes)
    target = as_path(out or Path("runs", Path(str(experiment or "cliff")).stem))
    if not experiment and out and folder.exists(target):
        loaded = folder.open_as(CliffExperiment, target, **overrides).experiment
    else:
        loaded = cliff_experiment.load(str(experiment) if experiment else None, **overrides)
    return executor.execute(study, loaded, target, budget_minutes)


def cliff(
    experiment: str | Path | None = None,
    out: str | Path | None = None,
    *,
    model: str | None = None,
    patches: str | list[str] | None = None,
    utilisation: float | str | list[float] | None = None,
    cache_gib: float | str | list[float] | None = None,
    target: int | None = None,
    budget_minutes: float | None = None,
) -> Cliff:
    """Measures `experiment` into `out`, resuming what is there.

    With nothing but `out`, it replays the run there and boots nothing. With nothing at all, that
    is the recorded cliff of the 27B shape.
    """
    axes = {"utilisation": utilisation, "cache_gib": cache_gib, "target": target}
    overrides = {"model": model, "patches": patches, **axes}
    why_empty = None
    if experiment or any(value is not None for value in (*overrides.values(), budget_minutes)):
        run = measure(experiment, out, budget_minutes, **overrides)
        why_empty = _status.of_boots(run, study)
    elif out:
        run = folder.open_as(CliffExperiment, as_path(out))
    else:
        return Cliff(folder.open_as(CliffExperiment, shipped.RECORDED_CLIFF), None)
    figures = run.folder / "figures" if os.access(run.folder, os.W_OK) else None
    return Cliff(run, figures, why_empty)
