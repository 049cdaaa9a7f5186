"""`genesis-lab run`: measure, then turn the study's notebook into a report."""

import sys
import textwrap
from pathlib import Path
from typing import Any

from genesis_lab import notebook, shipped
from genesis_lab.report import findings
from genesis_lab.runs.folder import Run


def run(
    experiment: str, out: Path | None, budget_minutes: float | None, overrides: dict[str, Any]
) -> int:
    """Returns 1 if no boot succeeded, so that a script can tell a result from none."""
    # Here rather than in the notebook's kernel, so that the progress bar reaches the terminal.
    try:
        measured = notebook.measure(experiment, out, budget_minutes, **overrides)
    except KeyboardInterrupt:
        print(
            "\nStopped. Finished trials are kept; run the same command to resume.", file=sys.stderr
        )
        return 130
    print(f"\n{findings.headline(measured)}.\n")
    for sentence in findings.sentences(measured):
        print(textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  "))
    print(f"\nReport: {write_report(measured)}")
    return 0 if any(trial.ok for trial in measured.trials) else 1


def write_report(measured: Run) -> Path:
    """Replays the run in its notebook, which also saves the figures."""
    import nbformat
    import papermill

    executed = measured.folder / "report.ipynb"
    # Run inside the folder, so that no path of this machine ends up in a report that is shared.
    book = papermill.execute_notebook(
        str((shipped.NOTEBOOKS / f"{measured.experiment.study}.ipynb").resolve()),
        None,
        parameters={"out": ".", "baseline": measured.experiment.baseline_arm},
        cwd=str(measured.folder),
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
    title = measured.experiment.title or measured.experiment.study
    page, _ = exporter.from_notebook_node(book, resources={"metadata": {"name": title}})
    report = executed.with_suffix(".html")
    report.write_text(page, encoding="utf-8")
    return report
