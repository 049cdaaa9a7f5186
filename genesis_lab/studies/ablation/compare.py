"""Two ablations, arm by arm: boots, output, recall, engagement and speed."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from genesis_lab.report import changes as shared
from genesis_lab.report import real_use_changes
from genesis_lab.report.changes import NOT_MEASURED, REGRESSION, UNDECIDED, Change, SpeedSamples
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.ablation.experiment import AblationRun

# The measure, its column among the requests, its unit, and whether less is better.
_SPEEDS = (("decode", "decode_tok_s", "tok/s", False), ("first token", "ttft_s", "s", True))


@dataclass(frozen=True)
class _Side:
    """One arm of one of the two runs."""

    run: AblationRun
    arm: str

    @property
    def check(self) -> pd.Series:
        return decisions.outputs(self.run).loc[self.arm]

    @property
    def server(self) -> ServerSpec:
        return self.run.experiment.servers[self.arm]

    def rows_of(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["arm"] == self.arm]


def changes(before: AblationRun, after: AblationRun, margin: float) -> Iterator[Change]:
    pairs = shared.paired_arms(before, after)
    if not (before.trials and after.trials):
        which = "second" if before.trials else "first"
        raise shared.Incomparable(f"the {which} run has no finished trial.")
    old_workloads = [workload.name for workload in before.experiment.timed_workloads]
    new_workloads = [workload.name for workload in after.experiment.timed_workloads]
    workloads = [name for name in old_workloads if name in new_workloads]
    if not workloads:
        raise shared.nothing_shared_error("workload", old_workloads, new_workloads)
    speeds: list[SpeedSamples] = []
    for old_arm, new_arm in pairs:
        old = _Side(before, old_arm)
        new = _Side(after, new_arm)
        for compare in (_failed_boots, _output, _recall, _engagement):
            yield from compare(old, new)
        yield from real_use_changes.changes(before, after, old_arm, new_arm)
        speeds += _speed_samples(old, new, workloads)
    yield from shared.speed_changes(speeds, margin)
    yield from _unpaired_arms(before, after, dict(pairs))


def _unpaired_arms(
    before: AblationRun, after: AblationRun, paired: dict[str, str]
) -> Iterator[Change]:
    for arm, check in decisions.outputs(before).drop(list(paired)).iterrows():
        yield Change(arm, "output", _check_text(check), NOT_MEASURED, UNDECIDED)
    for arm, check in decisions.outputs(after).drop(list(paired.values())).iterrows():
        verdict = REGRESSION if check["output"] == decisions.FAILED else UNDECIDED
        yield Change(arm, "output", NOT_MEASURED, _check_text(check), verdict)


def _failure_rank(successes: list[bool]) -> int:
    """Returns 0 if no boot failed, 1 if some did, and 2 if all did."""
    return (not all(successes)) + (not any(successes))


def _failure_text(successes: list[bool]) -> str:
    return f"{successes.count(False)} of {len(successes)}" if successes else NOT_MEASURED


def _failed_boots(old: _Side, new: _Side) -> Iterator[Change]:
    old_successes = [trial.ok for trial in old.run.trials if trial.arm == old.arm]
    new_successes = [trial.ok for trial in new.run.trials if trial.arm == new.arm]
    if old_successes and new_successes:
        old_rank = _failure_rank(old_successes)
        new_rank = _failure_rank(new_successes)
        if old_rank == new_rank == 0:
            return
        verdict = shared.fault_verdict(old_rank > new_rank, new_rank > old_rank)
    else:
        verdict = UNDECIDED if all(new_successes) else REGRESSION
    old_text = _failure_text(old_successes)
    yield Change(new.arm, "failed boots", old_text, _failure_text(new_successes), verdict)


def _check_text(check: pd.Series) -> str:
    if check["output"] == decisions.UNCHECKED:
        return f"{decisions.UNCHECKED}: {check['why']}"
    word = "WRONG" if check["output"] == decisions.FAILED else "right"
    if pd.notna(check["distance"]):
        return f"{word}, distance {check['distance']:.3f}"
    return f"{word}, {check['agreement']:.1%}"


def _output(old: _Side, new: _Side) -> Iterator[Change]:
    old_output = old.check["output"]
    new_output = new.check["output"]
    verdict = shared.fault_verdict(old_output == decisions.FAILED, new_output == decisions.FAILED)
    if decisions.UNCHECKED in (old_output, new_output) and verdict != REGRESSION:
        verdict = UNDECIDED
    yield Change(new.arm, "output", _check_text(old.check), _check_text(new.check), verdict)


def _recall(old: _Side, new: _Side) -> Iterator[Change]:
    needles = old.rows_of(tables.needles(old.run)).merge(
        new.rows_of(tables.needles(new.run)),
        on=["round", "workload", "request"],
        suffixes=("_old", "_new"),
    )
    if needles.empty:
        return
    old_count = needles["recalled_old"].sum()
    new_count = needles["recalled_new"].sum()
    verdict = shared.fault_verdict(old_count < new_count, new_count < old_count)
    has_other_cache = new.server.features.kv_cache_dtype != old.server.features.kv_cache_dtype
    if new_count < old_count and has_other_cache and decisions.may_lose_needles(new.run, new.arm):
        verdict = UNDECIDED
    total = len(needles)
    yield Change(new.arm, "needles", f"{old_count} of {total}", f"{new_count} of {total}", verdict)


def _engagement(old: _Side, new: _Side) -> Iterator[Change]:
    counts = old.rows_of(tables.engagement(old.run)).merge(
        new.rows_of(tables.engagement(new.run)), on=["workload", "patch"], suffixes=("_old", "_new")
    )
    words = {True: "engaged", False: decisions.IDLE}
    engaged = counts.groupby("patch")[["count_old", "count_new"]].any()
    for patch, (ran_before, ran_after) in engaged.iterrows():
        if ran_before != ran_after:
            verdict = shared.fault_verdict(not ran_before, not ran_after)
            yield Change(new.arm, patch, words[ran_before], words[ran_after], verdict)


def _samples(side: _Side, workload: str, column: str) -> pd.DataFrame:
    rows = side.rows_of(tables.requests(side.run)).rename(columns={column: "value"})
    rows = rows[rows["workload"] == workload].dropna(subset="value")
    # However often it is timed, a server that was already running is one boot.
    return rows.assign(boot="running") if side.server.url else rows


def _speed_samples(old: _Side, new: _Side, workloads: list[str]) -> Iterator[SpeedSamples]:
    # The speed of wrong output means nothing.
    if decisions.FAILED in (old.check["output"], new.check["output"]):
        return
    for workload in workloads:
        for measure, column, unit, is_duration in _SPEEDS:
            old_samples = _samples(old, workload, column)
            new_samples = _samples(new, workload, column)
            if len(old_samples) and len(new_samples):
                name = f"{measure}, {workload}"
                yield SpeedSamples(new.arm, name, unit, old_samples, new_samples, is_duration)
