"""What changed between two runs, as a headline and a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd

from genesis_lab.report.changes import IMPROVEMENT, REGRESSION, SAME, UNDECIDED, Change
from genesis_lab.report.provenance import join_with_and
from genesis_lab.report.ratios import with_interval

MAX_NAMED_REGRESSIONS = 3
_VERDICT_ORDER = (REGRESSION, IMPROVEMENT, UNDECIDED, SAME)
_VERDICT_LABELS = {IMPROVEMENT: "better", SAME: "the same", UNDECIDED: "undecided"}


def regressions(changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if change.verdict == REGRESSION]


def headline(changes: Sequence[Change]) -> str:
    """Returns a line that names the first regressions, or else counts the other verdicts."""
    regressed = [f"{change.subject} ({change.measure})" for change in regressions(changes)]
    if regressed:
        named = regressed[:MAX_NAMED_REGRESSIONS]
        if len(regressed) > len(named):
            named.append(f"{len(regressed) - len(named)} more")
        return f"Regression in {join_with_and(named)}"
    counts = Counter(change.verdict for change in changes)
    tally = [
        f"{counts[verdict]} {label}"
        for verdict, label in _VERDICT_LABELS.items()
        if counts[verdict]
    ]
    conclusion = "No regression shown" if counts[UNDECIDED] else "No regression"
    return f"{conclusion}: {join_with_and(tally) or 'nothing to compare'}"


def _format_speed_ratio(change: Change) -> str:
    if change.ratio is None:
        return ""
    if change.low is None or change.high is None:
        return f"{change.ratio:.2f}x (one boot)"
    return with_interval(change.ratio, change.low, change.high)


def table(changes: Sequence[Change]) -> pd.DataFrame:
    """Returns the changes as a table of text, with the regressions first."""
    rows = [
        asdict(change) | {"speed": _format_speed_ratio(change)}
        for change in sorted(changes, key=lambda change: _VERDICT_ORDER.index(change.verdict))
    ]
    return pd.DataFrame(rows, columns=["subject", "measure", "before", "after", "speed", "verdict"])
