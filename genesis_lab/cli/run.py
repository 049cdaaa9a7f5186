"""`genesis-lab run`: measure, then turn the study's notebook into a report."""

import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from genesis_lab import notebook, shipped
from genesis_lab.errors import InputError
from genesis_lab.notebook import _ablation, _cliff, _status, _tuning
from genesis_lab.notebook._parameters import PARAMETERS
from genesis_lab.runs import loader
from genesis_lab.studies.ablation import choice
from genesis_lab.studies.ablation.report import findings
from genesis_lab.studies.cliff import search
from genesis_lab.studies.cliff.report import findings as cliff_findings
from genesis_lab.studies.tuning.report import findings as tuning_findings


def run(experiment: str, out: Path | None, options: dict[str, Any], dry_run: bool = False) -> int:
    """Returns 1 if no trial succeeded, so that a script can tell a result from none."""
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
    measured = notebook.measure(experiment, out, **options)
    _say(findings.headline(measured), findings.sentences(measured))
    title, baseline = measured.experiment.title, measured.experiment.baseline_arm
    print(f"\nReport: {write_report(measured.folder, 'ablation', title, baseline=baseline)}")
    return 1 if _status.of_boots(measured, choice.of(measured.experiment)) else 0


def _tune(experiment: str, out: Path | None, install: bool = True, **options: Any) -> int:
    measured = _tuning.measure(experiment, out, **options)
    _say(tuning_findings.headline(measured), tuning_findings.sentences(measured))
    print(f"\nReport: {write_report(measured.folder, 'tuning', measured.experiment['title'])}")
    print(notebook.tuning(out=measured.folder, install=install).table())
    return 1 if _status.of_candidates(measured) else 0


def _find_cliff(experiment: str, out: Path | None, **options: Any) -> int:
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
