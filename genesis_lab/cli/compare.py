"""`genesis-lab compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from genesis_lab.cli import terminal
from genesis_lab.cli.arguments import AsJson


def print_comparison(first: Path, second: Path, margin: float, as_json: bool) -> int:
    from genesis_lab.report import comparison
    from genesis_lab.runs.paths import find_run
    from genesis_lab.studies import comparing, registry

    before = registry.open_run(find_run(first))
    after = registry.open_run(find_run(second))
    changes = comparing.compare_runs(before, after, margin)
    notes = comparing.comparison_notes(before, after, changes)
    headline = comparison.headline(changes)
    is_worse = bool(comparison.regressions(changes))
    if as_json:
        summary = {"verdict": headline, "regression": is_worse}
        print(
            json.dumps(summary | {"changes": list(map(asdict, changes)), "notes": notes}, indent=1)
        )
    else:
        table = comparison.table(changes)
        terminal.say(f"{headline}.")
        print()
        terminal.columns([list(table.columns), *table.to_numpy()])
        if notes:
            print()
        for note in notes:
            terminal.say(note, "- ")
    return int(is_worse)


def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help="The earlier run's folder.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The later run's folder.")],
    margin: Annotated[
        float, typer.Option(min=0, max=1, help="Speeds within this share are the same.")
    ] = 0.02,
    as_json: AsJson = False,
) -> None:
    """Compare two runs, and exit 1 if the second is wrong, slower, or dies sooner."""
    raise typer.Exit(print_comparison(before, after, margin, as_json))
