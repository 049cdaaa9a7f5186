"""`study`, with each shipped notebook's parameters spelt out."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from genesis_lab.errors import InputError
from genesis_lab.notebook._study import Folder, Source, study
from genesis_lab.report.literal import single_line

if TYPE_CHECKING:
    from genesis_lab.studies.ablation.report.sections import Ablation
    from genesis_lab.studies.cliff.report.sections import Cliff
    from genesis_lab.studies.optimize.report.sections import Optimize
    from genesis_lab.studies.tuning.report.sections import Tuning


def ablation(
    experiment: Source = None,
    out: Folder = None,
    *,
    model: str | None = None,
    patches: str | list[str] | None = None,
    rounds: int | None = None,
    baseline: str | None = None,
    budget_minutes: float | None = None,
) -> "Ablation":
    """Measures `experiment`, a file, a shipped name or a dict, into `out`, resuming what is there.

    With nothing but `out` and `baseline`, it replays the run in `out` and boots nothing. Without
    `out` as well, that is the recorded quickstart.
    """
    sections: Ablation = study(
        "ablation",
        experiment,
        out,
        model=model,
        patches=patches,
        rounds=rounds,
        baseline=baseline,
        budget_minutes=budget_minutes,
    )
    return sections


def cliff(
    experiment: Source = None,
    out: Folder = None,
    *,
    model: str | None = None,
    patches: str | list[str] | None = None,
    utilisation: float | str | list[float] | None = None,
    cache_gib: float | str | list[float] | None = None,
    target: int | None = None,
    budget_minutes: float | None = None,
) -> "Cliff":
    """Measures `experiment`, a file, a shipped name or a dict, into `out`, resuming what is there.

    With nothing but `out`, it replays the run there and boots nothing. With nothing at all, that
    is the recorded cliff of the 27B shape.
    """
    sections: Cliff = study(
        "cliff",
        experiment,
        out,
        model=model,
        patches=patches,
        utilisation=utilisation,
        cache_gib=cache_gib,
        target=target,
        budget_minutes=budget_minutes,
    )
    return sections


def tuning(
    experiment: Source = None,
    out: Folder = None,
    *,
    kernel: str | None = None,
    model: str | None = None,
    tensor_parallel: int | str | list[int] | None = None,
    formats: str | list[str] | None = None,
    rows: int | str | list[int] | None = None,
    architecture: float | str | None = None,
    install: bool | None = None,
    budget_minutes: float | None = None,
) -> "Tuning":
    """Measures `experiment`, a file, a shipped name or a dict, into `out`, resuming what is there.

    With nothing but `out` and `install`, it replays the run in `out` and tries nothing. Without
    `out` as well, that is the recorded run. `install` is on when measuring, and off in a replay.
    """
    sections: Tuning = study(
        "tuning",
        experiment,
        out,
        kernel=kernel,
        model=model,
        tensor_parallel=tensor_parallel,
        formats=formats,
        rows=rows,
        architecture=architecture,
        install=install,
        budget_minutes=budget_minutes,
    )
    return sections


def optimize(
    experiment: Source = None,
    out: Folder = None,
    *,
    start: str | Path | None = None,
    service: str | None = None,
    context: int | str | None = None,
    requests_at_once: int | None = None,
    images: bool | None = None,
    purpose: str | None = None,
    prompts: str | None = None,
    quality: float | str | None = None,
    hours: float | None = None,
    pin: dict[str, Any] | list[str] | str | None = None,
    add: dict[str, Any] | list[str] | str | None = None,
    budget_minutes: float | None = None,
) -> "Optimize":
    """Searches from `start`, a launch file or a model, into `out`, resuming what is there.

    `experiment` may give the same, or only the other keys. With nothing but `out`, it replays the
    run there and boots nothing. With nothing at all, that is the recorded run of the 27B shape.
    """
    needs = {
        "context": context,
        "requests_at_once": requests_at_once,
        "images": images,
        "purpose": purpose,
        "prompts": prompts,
        "quality": quality,
        "hours": hours,
        "pin": pin,
        "add": add,
    }
    if start:
        # Only here, so that a machine without the shell's grammar can run the other studies.
        from genesis_lab.notebook._start import read_start

        found = read_start(start, experiment, needs, service)
        experiment, out = found.keys, out or found.default_folder
        for finding in found.findings:
            print(single_line(f"{finding.level}: {finding.message}"))
    elif service:
        raise InputError("`service` picks from the file that `start` names.")
    sections: Optimize = study("optimize", experiment, out, budget_minutes=budget_minutes, **needs)
    return sections
