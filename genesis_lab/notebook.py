"""All that a notebook calls."""

import ast
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genesis_lab import shipped
from genesis_lab.errors import InputError, unknown
from genesis_lab.report import forest, page
from genesis_lab.runs import executor, folder, loader
from genesis_lab.runs.folder import Run
from genesis_lab.studies import ablation as study

DEFAULT_EXPERIMENT = "quickstart"
PARAMETERS = ("experiment", "out", "model", "patches", "rounds", "baseline", "budget_minutes")


@dataclass(frozen=True, repr=False)
class Picture:
    png: bytes
    caption: str

    def __repr__(self) -> str:
        return f"<Figure: {self.caption}>"

    def _repr_png_(self) -> bytes:
        return self.png


class Ablation:
    """A run, as the parts of its report."""

    def __init__(self, run: Run, figures: Path | None) -> None:
        self._run, self._figures = run, figures

    def setup(self) -> page.Block:
        return page.setup(self._run)

    def figure(self) -> Picture:
        """The forest plot. It is also saved in the run's `figures/`, as PNG and SVG."""
        figure, png = forest.draw(self._run), io.BytesIO()
        if self._figures:
            forest.save(figure, self._figures / "ablation")
        figure.savefig(png, format="png")
        return Picture(png.getvalue(), figure.get_suptitle().replace("\n", " "))

    def answer(self) -> page.Block:
        return page.answer(self._run)

    def speed(self) -> page.Block:
        return page.speed(self._run)

    def output(self) -> page.Block:
        return page.output(self._run)

    def receipts(self) -> page.Block:
        return page.receipts(self._run)

    def failures(self) -> page.Block:
        return page.failures(self._run)


def check_parameters(namespace: Mapping[str, Any]) -> None:
    """papermill passes a misspelt parameter with only a warning, and the run would ignore it."""
    for cell in namespace.get("In", []):
        if cell.startswith("# Parameters\n"):
            for line in ast.parse(cell).body:
                name = ast.unparse(line).partition(" = ")[0]
                if name not in PARAMETERS:
                    raise unknown("notebook parameter", name, PARAMETERS)


def measure(
    experiment: str | Path | None,
    out: str | Path | None,
    budget_minutes: float | None = None,
    **overrides: Any,
) -> Run:
    """Without an experiment, it is that of the run in `out`, or else the quickstart."""
    if budget_minutes is not None and not (
        isinstance(budget_minutes, int | float) and budget_minutes > 0
    ):
        raise InputError(f"budget_minutes is a positive number, not {budget_minutes!r}.")
    source = str(experiment or DEFAULT_EXPERIMENT)
    target = _path(out or Path("runs", Path(source).stem))
    if not experiment and out and folder.exists(target):
        loaded = folder.open_run(target, **overrides).experiment
    else:
        loaded = loader.load(source, **overrides)
    return executor.execute(study, loaded, target, budget_minutes)


def _path(given: str | Path) -> Path:
    # papermill turns a folder named 2 into a number.
    return Path(str(given)).expanduser()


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
        run = folder.open_run(_path(out), baseline=baseline)
    else:
        return Ablation(folder.open_run(shipped.RECORDED_QUICKSTART, baseline=baseline), None)
    return Ablation(run, run.folder / "figures" if os.access(run.folder, os.W_OK) else None)
