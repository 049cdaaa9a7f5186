"""What `ablation.ipynb` calls."""

import os
from pathlib import Path
from typing import Any

from genesis_lab import shipped
from genesis_lab.notebook._parameters import as_path, check_budget
from genesis_lab.report import forest, page, real_use
from genesis_lab.report.blocks import Block
from genesis_lab.report.style import Picture, picture
from genesis_lab.runs import executor, folder, loader
from genesis_lab.runs.folder import Run
from genesis_lab.studies import ablation as study

DEFAULT_EXPERIMENT = "quickstart"


class Ablation:
    """A run, as the parts of its report."""

    def __init__(self, run: Run, figures: Path | None) -> None:
        self._run, self._figures = run, figures

    def setup(self) -> Block:
        return page.setup(self._run)

    def figure(self) -> Picture:
        """The forest plot. It is also saved in the run's `figures/`, as PNG and SVG."""
        return picture(forest.draw(self._run), self._figures and self._figures / "ablation")

    def answer(self) -> Block:
        return page.answer(self._run)

    def speed(self) -> Block:
        return page.speed(self._run)

    def output(self) -> Block:
        return page.output(self._run)

    def receipts(self) -> Block:
        return page.receipts(self._run)

    def real_use(self) -> Block:
        return real_use.section(self._run)

    def failures(self) -> Block:
        return page.failures(self._run)


def measure(
    experiment: str | Path | None,
    out: str | Path | None,
    budget_minutes: float | None = None,
    **overrides: Any,
) -> Run:
    """Without an experiment, it is that of the run in `out`, or else the quickstart."""
    check_budget(budget_minutes)
    source = str(experiment or DEFAULT_EXPERIMENT)
    target = as_path(out or Path("runs", Path(source).stem))
    if not experiment and out and folder.exists(target):
        loaded = folder.open_run(target, **overrides).experiment
    else:
        loaded = loader.load(source, **overrides)
    return executor.execute(study, loaded, target, budget_minutes)


def ablation(
    experiment: str | Path | None = None,
    out: str | Path | None = None,
    *,
    model: str | None = None,
    patches: str | list[str] | None = None,
    rounds: int | None = None,
    baseline: str | None = None,
    budget_minutes: float | None = None,
) -> Ablation:
    """Measures `experiment` into `out`, resuming what is there.

    With nothing but `out` and `baseline`, it replays the run in `out` and boots nothing. Without
    `out` as well, that is the recorded quickstart.
    """
    overrides = {"model": model, "patches": patches, "rounds": rounds}
    if experiment or any(value is not None for value in (*overrides.values(), budget_minutes)):
        run = measure(experiment, out, budget_minutes, baseline=baseline, **overrides)
    elif out:
        run = folder.open_run(as_path(out), baseline=baseline)
    else:
        return Ablation(folder.open_run(shipped.RECORDED_QUICKSTART, baseline=baseline), None)
    return Ablation(run, run.folder / "figures" if os.access(run.folder, os.W_OK) else None)
