"""`genesis-lab run`: measure, then turn the study's notebook into a report."""

from pathlib import Path
from typing import Annotated, Any

import typer

from genesis_lab.cli import measuring
from genesis_lab.cli.arguments import ExperimentSource
from genesis_lab.errors import InputError


def run(
    experiment: ExperimentSource,
    out: Annotated[Path | None, typer.Option(help="The run folder; runs/NAME by default.")] = None,
    model: Annotated[str | None, typer.Option(help="Replaces the file's model.")] = None,
    patches: Annotated[
        str | None, typer.Option(help="Replaces the arms, as in P65,P40+P67.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(help="Boots per arm.")] = None,
    baseline: Annotated[str | None, typer.Option(help="The arm to compare with.")] = None,
    utilisation: Annotated[str | None, typer.Option(help="Cliff: as in 0.9,0.95,1.")] = None,
    cache_gib: Annotated[str | None, typer.Option(help="Cliff: cache sizes, as in 2,3.")] = None,
    target: Annotated[int | None, typer.Option(help="Cliff: a prompt length to serve.")] = None,
    tensor_parallel: Annotated[str | None, typer.Option(help="Tuning: GPUs per server.")] = None,
    formats: Annotated[str | None, typer.Option(help="Tuning: as in k8v4,3bit_nc.")] = None,
    rows: Annotated[str | None, typer.Option(help="Tuning: rows per step, as in 1,4.")] = None,
    architecture: Annotated[
        str | None, typer.Option(help="Tuning: only compile and check, for one such as 8.6.")
    ] = None,
    install: Annotated[
        bool | None, typer.Option(help="Tuning: add the winners to your table. On by default.")
    ] = None,
    budget_minutes: Annotated[float | None, typer.Option(help="Stop cleanly in this time.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what the run would cost.")
    ] = False,
) -> None:
    """Run or resume an experiment, and write its report and figures."""
    options = {
        "model": model,
        "patches": patches,
        "rounds": rounds,
        "baseline": baseline,
        "tensor_parallel": tensor_parallel,
        "formats": formats,
        "rows": rows,
        "utilisation": utilisation,
        "cache_gib": cache_gib,
        "target": target,
        "architecture": architecture,
        "install": install,
        "budget_minutes": budget_minutes,
    }
    raise typer.Exit(run_experiment(experiment, out, options, dry_run))


def run_experiment(
    experiment: str, out: Path | None, options: dict[str, Any], dry_run: bool
) -> int:
    from genesis_lab.runs import loader
    from genesis_lab.studies import registry

    with loader.opened(experiment) as keys:
        study = registry.find_study(registry.study_name(keys))
    overrides = {name: value for name, value in options.items() if value is not None}
    for name in overrides.keys() - set(study.notebook_parameters):
        flag = f"--{name.replace('_', '-')}"
        raise InputError(f"{flag} means nothing to the {study.name} {experiment}.")
    budget_minutes = overrides.pop("budget_minutes", None)
    report_parameters = {name: overrides.pop(name, None) for name in study.report_parameters}
    if dry_run:
        return measuring.print_plan(experiment, out, overrides)
    measured = measuring.measure(experiment, out, budget_minutes, overrides)
    return measuring.report(measured, report_parameters) if measured else measuring.INTERRUPTED
