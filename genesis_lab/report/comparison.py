"""What changed between two runs, in words and a table."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from genesis_lab.report import provenance
from genesis_lab.report.changes import IMPROVEMENT, REGRESSION, SAME, UNDECIDED, Change
from genesis_lab.report.provenance import join_with_and
from genesis_lab.report.ratios import with_interval
from genesis_lab.runs.folder import Run, differences
from genesis_lab.studies.any_run import AnyRun

MOST_NAMED, MOST_DIFFERENCES = 3, 8
_ORDER = (REGRESSION, IMPROVEMENT, UNDECIDED, SAME)


def regressions(changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if change.verdict == REGRESSION]


def headline(changes: Sequence[Change]) -> str:
    if worse := [f"{change.subject} ({change.measure})" for change in regressions(changes)]:
        rest = [f"{len(worse) - MOST_NAMED} more"] * (len(worse) > MOST_NAMED)
        return f"Regression in {join_with_and(worse[:MOST_NAMED] + rest)}"
    counts = Counter(change.verdict for change in changes)
    words = {IMPROVEMENT: "better", SAME: "the same", UNDECIDED: "undecided"}
    tally = join_with_and([f"{counts[key]} {word}" for key, word in words.items() if counts[key]])
    return f"No regression{' shown' * bool(counts[UNDECIDED])}: {tally or 'nothing to compare'}"


def _speed(change: Change) -> str:
    if change.ratio is None:
        return ""
    if change.low is None or change.high is None:
        return f"{change.ratio:.2f}x (one boot)"
    return with_interval(change.ratio, change.low, change.high)


def table(changes: Sequence[Change]) -> pd.DataFrame:
    rows = [
        (c.subject, c.measure, c.before, c.after, _speed(c), c.verdict)
        for c in sorted(changes, key=lambda change: _ORDER.index(change.verdict))
    ]
    return pd.DataFrame(rows, columns=["of", "measure", "before", "after", "speed", "verdict"])


def _conditions(run: AnyRun) -> dict[str, Any]:
    if not isinstance(run, Run):
        return {"hardware": run.card["name"], **run.rig["libraries"], **run.experiment}
    keys = run.experiment.model_dump(mode="json", exclude={"title", "workloads"})
    workloads = {w.name: w.model_dump() for w in getattr(run.experiment, "workloads", ())}
    rig = {"hardware": provenance.hardware(run), **run.rig["libraries"]}
    return {**rig, **keys, "workloads": workloads}


def notes(before: AnyRun, after: AnyRun, changes: Sequence[Change]) -> list[str]:
    """What else could explain a change, or hide one."""
    found = differences(_conditions(before), _conditions(after))
    # Another card explains more than anything else can.
    found.sort(key=lambda difference: not difference.startswith("hardware"))
    lines = [f"The runs differ: {difference:.200}." for difference in found[:MOST_DIFFERENCES]]
    if len(found) > MOST_DIFFERENCES:
        lines.append(f"They differ in {len(found) - MOST_DIFFERENCES} more settings.")
    if wrong := [c.subject for c in changes if c.verdict == SAME and c.after.startswith("WRONG")]:
        lines.append(f"Output is wrong in both runs with {join_with_and(wrong)}.")
    if any(change.ratio and change.verdict == UNDECIDED for change in changes):
        lines.append("An undecided speed may hide a regression. More rounds narrow its interval.")
    if caveats := provenance.caveat_sentence(
        *(run for run in (before, after) if isinstance(run, Run))
    ):
        lines.append(caveats)
    return lines
