"""Two tuning runs, shape by shape: candidates that broke, and the winner's time."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.report import changes as change
from genesis_lab.report.changes import NOT_MEASURED, REGRESSION, UNDECIDED, Change, SpeedSamples
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.folder import FAULTED, HUNG, WRONG, Finalist, TuningRun


def _broken(run: TuningRun, shape: int) -> dict[str, bool]:
    return {c.key[1]: c.outcome in (WRONG, HUNG, FAULTED) for c in run.tried(shape)}


def _rounds(run: TuningRun, winner: Finalist, context: int | None) -> pd.DataFrame:
    times = winner.microseconds[run.plan.contexts.index(context)]
    return pd.DataFrame({"boot": range(len(times)), "value": times})


def changes(before: TuningRun, after: TuningRun, margin: float) -> Iterator[Change]:
    shapes = [shape for shape in before.plan.shapes if shape in after.plan.shapes]
    if before.plan.kernel != after.plan.kernel:
        raise change.nothing_shared("kernel", [before.plan.kernel], [after.plan.kernel])
    if not shapes:
        raise change.nothing_shared("shape", before.plan.shapes, after.plan.shapes)
    old_winners, new_winners = (
        {result.shape: result.winner for result in tables.results(run)} for run in (before, after)
    )
    timed = []
    for shape in shapes:
        old, new = before.plan.shapes.index(shape), after.plan.shapes.index(shape)
        name, was, now = f"shape {new + 1}", _broken(before, old), _broken(after, new)
        if tried := was.keys() & now.keys():
            shown = [f"{sum(side[key] for key in tried)} of {len(tried)}" for side in (was, now)]
            broke = any(now[key] > was[key] for key in tried)
            verdict = REGRESSION if broke else change.fault_verdict(shown[0] != shown[1], False)
            yield Change(name, "wrong, hung or faulted candidates", shown[0], shown[1], verdict)
        if old in old_winners and new in new_winners:
            for context in (c for c in before.plan.contexts if c in after.plan.contexts):
                sides = (
                    _rounds(before, old_winners[old], context),
                    _rounds(after, new_winners[new], context),
                )
                measure = f"winner, {context:,} tokens" if context else "winner"
                timed.append(SpeedSamples(name, measure, "µs", *sides, is_a_time=True))
        elif old in old_winners:
            outcome = (
                ("none passed", REGRESSION) if new in after.finals else (NOT_MEASURED, UNDECIDED)
            )
            yield Change(name, "winner", "timed", *outcome)
    yield from change.speed_changes(timed, margin)
