"""What `run` and `optimize` share: measuring in the terminal, and writing the report."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from genesis_lab.cli import terminal

INTERRUPTED = 130
Source = str | Mapping[str, Any]


def print_plan(experiment: Source, out: Path | None, overrides: Mapping[str, Any]) -> int:
    from genesis_lab.notebook import _study

    print(*map(terminal.escape_controls, _study.preview(experiment, out, **overrides)), sep="\n")
    return 0


def measure(
    experiment: Source, out: Path | None, budget_minutes: float | None, overrides: Mapping[str, Any]
) -> Any:
    """Returns the run, or None if the user stopped it."""
    from genesis_lab.notebook import _study
    from genesis_lab.runs.executor import Interrupted

    # Here rather than in the notebook's kernel, so that the progress bar reaches the terminal.
    try:
        return _study.measure(experiment, out, budget_minutes, **overrides)
    except Interrupted as interrupt:
        print(f"\n{interrupt}", file=sys.stderr)
        return None


def report(run: Any, report_parameters: Mapping[str, Any]) -> int:
    """Returns 1 if no trial succeeded, so that a script can tell a result from none."""
    from genesis_lab.notebook import _study
    from genesis_lab.report import html_report
    from genesis_lab.studies import registry

    study = registry.study_of(run)
    sections = _study.sections_of_measured(run, **report_parameters)
    summary = study.summarise(run)
    print(f"\n{summary.headline}.\n")
    for sentence in summary.sentences:
        terminal.say(sentence, "- ")
    page = html_report.write(study.notebook, run.folder, run.experiment.title)
    print(f"\nReport: {page}")
    if study.after_command:
        print(study.after_command(sections))
    return 1 if study.search.why_nothing_measured(run) else 0
