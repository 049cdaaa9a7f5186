"""What `ablation.ipynb` calls."""

import os
from pathlib import Path
from typing import Any

from genesis_lab import shipped
from genesis_lab.notebook import _status
from genesis_lab.notebook._parameters import as_path, check_budget
from genesis_lab.report import real_use
from genesis_lab.report.blocks import Block, hint
from genesis_lab.report.style import Picture, picture
from genesis_lab.runs import executor, folder, loader
from genesis_lab.runs.folder import Run
from genesis_lab.studies.ablation import blame, choice
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.report import factor_forest, page, preview, quality_plot

DEFAULT_EXPERIMENT = "quickstart"


class Ablation(_status.Report):
    """A run, as the parts of its report."""

    def __init__(self, run: Run, figures: Path | None, why_empty: str | None = None) -> None:
        super().__init__(why_empty)
        self._run, self._figures = blame.with_its_arms(run), figures

    def setup(self) -> Block:
        return page.setup(self._run)

    def figure(self) -> Picture:
        """The forest plot. It is also saved in the run's `figures/`, as PNG and SVG."""
        return picture(
            factor_forest.or_by_arm(self._run), self._figures and self._figures / "ablation"
        )

    def answer(self) -> Block:
        return page.answer(self._run)

    def speed(self) -> Block:
        return page.speed(self._run)

    def more_speed(self) -> Block:
        return page.more_speed(self._run)

    def factors(self) -> Block:
        return page.factor_effects(self._run)

    def quality(self) -> Picture | Block:
        if quality_plot.points(self._run).empty:
            return hint("This needs a lossy patch, a `perplexity` workload or a `score_command`.")
        return picture(quality_plot.draw(self._run), self._figures and self._figures / "quality")

    def flags(self) -> Block:
        return page.flags(self._run)

    def output(self) -> Block:
        return page.output(self._run)

    def receipts(self) -> Block:
        return page.receipts(self._run)

    def real_use(self) -> Block:
        return real_use.section(self._run)

    def failures(self) -> Block:
        return page.failures(self._run)


def _located(
    experiment: str | Path | None, out: str | Path | None, **overrides: Any
) -> tuple[AblationExperiment, Path]:
    """Without an experiment, it is that of the run in `out`, or else the quickstart."""
    source = str(experiment or DEFAULT_EXPERIMENT)
    target = as_path(out or Path("runs", Path(source).stem))
    if not experiment and out and folder.exists(target):
        return folder.open_run(target, **overrides).experiment, target
    return loader.load(source, **overrides), target


def previewed(experiment: str | Path | None, out: str | Path | None, **overrides: Any) -> list[str]:
    loaded, target = _located(experiment, out, **overrides)
    return preview.sentences(loaded, executor.trials_so_far(loaded, target))


def measure(
    experiment: str | Path | None,
    out: str | Path | None,
    budget_minutes: float | None = None,
    **overrides: Any,
) -> Run:
    check_budget(budget_minutes)
    loaded, target = _located(experiment, out, **overrides)

    def announce(run: Run) -> None:
        print(*preview.sentences(loaded, run.trials), sep="\n", flush=True)

    run = executor.execute(choice.of(loaded), loaded, target, budget_minutes, announce)
    return blame.with_its_arms(run)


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
    why_empty = None
    if experiment or any(value is not None for value in (*overrides.values(), budget_minutes)):
        run = measure(experiment, out, budget_minutes, baseline=baseline, **overrides)
        why_empty = _status.of_boots(run, choice.of(run.experiment))
    elif out:
        run = folder.open_run(as_path(out), baseline=baseline)
    else:
        return Ablation(folder.open_run(shipped.RECORDED_QUICKSTART, baseline=baseline), None)
    figures = run.folder / "figures" if os.access(run.folder, os.W_OK) else None
    return Ablation(run, figures, why_empty)
