"""Compares two tuning runs shape by shape: the candidates that broke, and the winner's time."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.report import changes as change
from genesis_lab.report.changes import NOT_MEASURED, REGRESSION, UNDECIDED, Change, SpeedSamples
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.folder import (
    FAULTED,
    HUNG,
    WRONG,
    Finalist,
    TuningRun,
    settings_key,
)


def _is_broken_by_settings(run: TuningRun, shape: int) -> dict[str, bool]:
    return {
        settings_key(candidate.settings): candidate.outcome in (WRONG, HUNG, FAULTED)
        for candidate in run.tried(shape)
    }


def _broken_candidates_change(
    subject: str, was_broken: dict[str, bool], is_broken: dict[str, bool]
) -> Iterator[Change]:
    """Compares the settings that both runs tried, if there are any."""
    shared = was_broken.keys() & is_broken.keys()
    if not shared:
        return
    old_count = sum(was_broken[key] for key in shared)
    new_count = sum(is_broken[key] for key in shared)
    if any(is_broken[key] and not was_broken[key] for key in shared):
        verdict = REGRESSION
    else:
        verdict = change.fault_verdict(old_count != new_count, False)
    yield Change(
        subject,
        "wrong, hung or faulted candidates",
        f"{old_count} of {len(shared)}",
        f"{new_count} of {len(shared)}",
        verdict,
    )


def _round_times(run: TuningRun, winner: Finalist, context: int | None) -> pd.DataFrame:
    """Returns a winner's times as samples. A round stands where other studies have a boot."""
    times_us = winner.microseconds[run.plan.contexts.index(context)]
    return pd.DataFrame({"boot": range(len(times_us)), "value": times_us})


def _winners_by_shape(run: TuningRun) -> dict[int, Finalist]:
    return {result.shape: result.winner for result in tables.results(run)}


def changes(before: TuningRun, after: TuningRun, margin: float) -> Iterator[Change]:
    """Yields the changes at the shapes and contexts that both runs have."""
    shapes = [shape for shape in before.plan.shapes if shape in after.plan.shapes]
    contexts = [context for context in before.plan.contexts if context in after.plan.contexts]
    if before.plan.kernel != after.plan.kernel:
        raise change.nothing_shared_error("kernel", [before.plan.kernel], [after.plan.kernel])
    if not shapes:
        raise change.nothing_shared_error("shape", before.plan.shapes, after.plan.shapes)
    old_winners = _winners_by_shape(before)
    new_winners = _winners_by_shape(after)
    speeds = []
    for shape in shapes:
        old_index = before.plan.shapes.index(shape)
        new_index = after.plan.shapes.index(shape)
        subject = f"shape {new_index + 1}"
        yield from _broken_candidates_change(
            subject,
            _is_broken_by_settings(before, old_index),
            _is_broken_by_settings(after, new_index),
        )
        if old_index not in old_winners:
            continue
        if new_index in new_winners:
            for context in contexts:
                old_times = _round_times(before, old_winners[old_index], context)
                new_times = _round_times(after, new_winners[new_index], context)
                measure = f"winner, {context:,} tokens" if context else "winner"
                speeds.append(
                    SpeedSamples(subject, measure, "µs", old_times, new_times, is_duration=True)
                )
        elif new_index in after.finals:
            yield Change(subject, "winner", "timed", "none passed", REGRESSION)
        else:
            yield Change(subject, "winner", "timed", NOT_MEASURED, UNDECIDED)
    yield from change.speed_changes(speeds, margin)
