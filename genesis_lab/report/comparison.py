"""What changed between two runs, in words and a table."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from genesis_lab.report.changes import IMPROVEMENT, REGRESSION, SAME, UNDECIDED, Change
from genesis_lab.report.provenance import join_with_and
from genesis_lab.report.ratios import with_interval

MOST_NAMED = 3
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
