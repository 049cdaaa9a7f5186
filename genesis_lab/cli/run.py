"""`genesis-lab run`: measure, then turn the study's notebook into a report."""

import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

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
        bool, typer.Option("--dry-run", help="Only show an ablation's cost and what it can find.")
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
    """Returns 1 if no trial succeeded, so that a script can tell a result from none."""
    from genesis_lab.notebook import _ablation
    from genesis_lab.notebook._parameters import PARAMETERS
    from genesis_lab.runs import loader

    with loader.opened(experiment) as keys:
        study = loader.study_of(keys)
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - PARAMETERS[study]:
        raise InputError(f"--{name.replace('_', '-')} means nothing to the {study} {experiment}.")
    if dry_run:
        if study != "ablation":
            raise InputError(f"--dry-run is for ablations, and {experiment} is a {study} study.")
        given.pop("budget_minutes", None)
        print(*_ablation.previewed(experiment, out, **given), sep="\n")
        return 0
    # Here rather than in the notebook's kernel, so that the progress bar reaches the terminal.
    try:
        return _STUDIES[study](experiment, out, **given)
    except KeyboardInterrupt:
        print(
            "\nStopped. Finished trials are kept; run the same command to resume.", file=sys.stderr
        )
        return 130


def _say(headline: str, sentences: list[str]) -> None:
    print(f"\n{headline}.\n")
    for sentence in sentences:
        print(textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  "))


def _ablate(experiment: str, out: Path | None, **options: Any) -> int:
    from genesis_lab import notebook
    from genesis_lab.notebook import _status
    from genesis_lab.studies.ablation import choice
    from genesis_lab.studies.ablation.report import findings

    measured = notebook.measure(experiment, out, **options)
    _say(findings.headline(measured), findings.sentences(measured))
    title, baseline = measured.experiment.title, measured.experiment.baseline_arm
    print(f"\nReport: {write_report(measured.folder, 'ablation', title, baseline=baseline)}")
    return 1 if _status.of_boots(measured, choice.of(measured.experiment)) else 0


def _tune(experiment: str, out: Path | None, install: bool = True, **options: Any) -> int:
    from genesis_lab import notebook
    from genesis_lab.notebook import _status, _tuning
    from genesis_lab.studies.tuning.report import findings as tuning_findings

    measured = _tuning.measure(experiment, out, **options)
    _say(tuning_findings.headline(measured), tuning_findings.sentences(measured))
    print(f"\nReport: {write_report(measured.folder, 'tuning', measured.experiment['title'])}")
    print(notebook.tuning(out=measured.folder, install=install).table())
    return 1 if _status.of_candidates(measured) else 0


def _find_cliff(experiment: str, out: Path | None, **options: Any) -> int:
    from genesis_lab.notebook import _cliff, _status
    from genesis_lab.studies.cliff import search
    from genesis_lab.studies.cliff.report import findings as cliff_findings

    measured = _cliff.measure(experiment, out, **options)
    _say(cliff_findings.headline(measured), cliff_findings.sentences(measured))
    print(f"\nReport: {write_report(measured.folder, 'cliff', measured.experiment.title)}")
    return 1 if _status.of_boots(measured, search) else 0


_STUDIES: dict[str, Callable[..., int]] = {
    "ablation": _ablate,
    "cliff": _find_cliff,
    "tuning": _tune,
}


def write_report(folder: Path, study: str, title: str, **parameters: Any) -> Path:
    """Replays the run in its notebook, which also saves the figures."""
    import nbformat
    import papermill

    from genesis_lab import shipped

    executed = folder / "report.ipynb"
    # Run inside the folder, so that no path of this machine ends up in a report that is shared.
    book = papermill.execute_notebook(
        str((shipped.NOTEBOOKS / f"{study}.ipynb").resolve()),
        None,
        parameters={"out": ".", **parameters},
        cwd=str(folder),
        progress_bar=False,
        extra_arguments=["--log-level=ERROR"],
    )
    del book.metadata["papermill"]
    executed.write_text(nbformat.writes(book), encoding="utf-8")
    try:
        from nbconvert import HTMLExporter
    except ImportError:
        return executed
    exporter = HTMLExporter(
        exclude_input=True,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        template_file="report.html.j2",
        extra_template_paths=[str(Path(__file__).parent)],
    )
    page, _ = exporter.from_notebook_node(book, resources={"metadata": {"name": title or study}})
    report = executed.with_suffix(".html")
    report.write_text(page, encoding="utf-8")
    return report
