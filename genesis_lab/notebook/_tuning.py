"""What `tuning.ipynb` calls."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from genesis_lab import shipped
from genesis_lab.catalogue import tuning_table
from genesis_lab.catalogue.declaration import switch
from genesis_lab.errors import InputError
from genesis_lab.notebook import _status
from genesis_lab.notebook._parameters import as_path, check_budget
from genesis_lab.report.blocks import Block
from genesis_lab.report.style import Picture, picture
from genesis_lab.runs import folder as folders
from genesis_lab.runs import loader
from genesis_lab.studies.tuning import experiment as experiments
from genesis_lab.studies.tuning import runner
from genesis_lab.studies.tuning import tables as analysis
from genesis_lab.studies.tuning.folder import TuningRun, open_run
from genesis_lab.studies.tuning.report import curves, heat_maps, page


class Tuning(_status.Report):
    """A run, as the parts of its report. A figure's `shapes` are numbered as in `setup`."""

    def __init__(
        self, run: TuningRun, figures: Path | None, install: bool, why_empty: str | None = None
    ) -> None:
        super().__init__(why_empty)
        self._run, self._figures, self._install = run, figures, install

    def setup(self) -> Block:
        return page.setup(self._run)

    def answer(self) -> Block:
        return page.answer(self._run)

    def heat_maps(self, shapes: Sequence[int] = ()) -> Picture | Block:
        return self._shown(heat_maps.draw(self._run, shapes), "grid")

    def times(self, shapes: Sequence[int] = ()) -> Picture | Block:
        return self._shown(curves.times(self._run, shapes), "times")

    def bandwidth(self, shapes: Sequence[int] = ()) -> Picture | Block:
        return self._shown(curves.bandwidth(self._run, shapes), "bandwidth")

    def _shown(self, figure: Any, name: str) -> Picture | Block:
        if figure is None:
            return page.nothing_to_draw(self._run)
        return picture(figure, self._figures and self._figures / name)

    def candidates(self) -> Block:
        return page.candidates(self._run)

    def failures(self) -> Block:
        return page.failures(self._run)

    def table(self) -> Block:
        """Adds the winners to the user's tuning table, if `install` was on."""
        entries, installed = analysis.entries(self._run), None
        if entries and self._install:
            installed = tuning_table.add_to_users(entries, os.environ)
        return page.table(self._run, installed)


def measure(
    experiment: str | Path | None,
    out: str | Path | None,
    budget_minutes: float | None = None,
    **overrides: Any,
) -> TuningRun:
    """Without an experiment, it is that of the run in `out`, or else the overrides alone."""
    check_budget(budget_minutes)
    if not experiment and out and folders.exists(as_path(out)):
        keys = open_run(as_path(out)).experiment
        loaded = loader.checked(experiments.TuningExperiment, keys, overrides)
    else:
        loaded = experiments.load(experiment and str(experiment), **overrides)
    name = Path(str(experiment)).stem if experiment else f"tune-{loaded.kernel.split(':')[-1]}"
    run = runner.execute(loaded, as_path(out or Path("runs", name)), budget_minutes)
    if (entries := analysis.entries(run)) and os.access(run.folder, os.W_OK):
        tuning_table.write(run.folder / "table.json", entries)
    return run


def tuning(
    experiment: str | Path | None = None,
    out: str | Path | None = None,
    *,
    kernel: str | None = None,
    model: str | None = None,
    tensor_parallel: int | str | list[int] | None = None,
    formats: str | list[str] | None = None,
    rows: int | str | list[int] | None = None,
    architecture: float | str | None = None,
    install: bool | None = None,
    budget_minutes: float | None = None,
) -> Tuning:
    """Measures into `out`, resuming what is there.

    With nothing but `out` and `install`, it replays the run in `out` and tries nothing. Without
    `out` as well, that is the recorded run. `install` is on when measuring, and off in a replay.
    """
    overrides = {
        "kernel": kernel,
        "model": model,
        "tensor_parallel": tensor_parallel,
        "formats": formats,
        "rows": rows,
        "architecture": architecture,
    }
    measuring = any(
        v is not None for v in (experiment or None, budget_minutes, *overrides.values())
    )
    try:
        installing = measuring if install is None else switch(str(install))
    except ValueError as error:
        raise InputError(f"install={install!r}: {error}.") from None
    if measuring:
        run = measure(experiment, out, budget_minutes, **overrides)
    elif out:
        run = open_run(as_path(out))
    else:
        return Tuning(open_run(shipped.RECORDED_TUNING), None, installing)
    figures = run.folder / "figures" if os.access(run.folder, os.W_OK) else None
    return Tuning(run, figures, installing, _status.of_candidates(run) if measuring else None)
