"""`genesis-lab compare`."""

import json
from dataclasses import asdict
from pathlib import Path

from genesis_lab.cli import terminal
from genesis_lab.report import comparison
from genesis_lab.studies import any_run, comparing


def compare(first: Path, second: Path, margin: float, as_json: bool) -> int:
    before, after = any_run.opened(first), any_run.opened(second)
    found = comparing.between(before, after, margin)
    with any_run.blamed_on(first, second):
        notes = comparison.notes(before, after, found)
    headline, is_worse = comparison.headline(found), bool(comparison.regressions(found))
    if as_json:
        summary = {"verdict": headline, "regression": is_worse}
        print(json.dumps(summary | {"changes": list(map(asdict, found)), "notes": notes}, indent=1))
    else:
        table = comparison.table(found)
        terminal.say(f"{headline}.")
        print()
        terminal.columns([list(table.columns), *table.to_numpy()])
        print(end="\n" * bool(notes))
        for note in notes:
            terminal.say(note, "- ")
    return int(is_worse)
