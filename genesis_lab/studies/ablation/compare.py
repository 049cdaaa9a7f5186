"""Two ablations, arm by arm: boots, output, recall, engagement and speed."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.report import changes as change
from genesis_lab.report import real_use_changes
from genesis_lab.report.changes import NOT_MEASURED, REGRESSION, UNDECIDED, Change, SpeedSamples
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.ablation.experiment import AblationRun

_SPEEDS = (("decode", "decode_tok_s", "tok/s", False), ("first token", "ttft_s", "s", True))


def changes(before: AblationRun, after: AblationRun, margin: float) -> Iterator[Change]:
    pairs = change.paired_arms(before, after)
    if not (before.trials and after.trials):
        which = "second" if before.trials else "first"
        raise change.Incomparable(f"the {which} run has no finished trial.")
    old, new = ([w.name for w in run.experiment.timed_workloads] for run in (before, after))
    if not (workloads := [name for name in old if name in new]):
        raise change.nothing_shared("workload", old, new)
    timed: list[SpeedSamples] = []
    for pair in pairs:
        for compare in (_boots, _output, _recall, _engagement, real_use_changes.changes):
            yield from compare(before, after, *pair)
        timed += _timed(before, after, *pair, workloads)
    yield from change.speed_changes(timed, margin)
    yield from _of_lone_arms(before, after, dict(pairs))


def _of_lone_arms(
    before: AblationRun, after: AblationRun, paired: dict[str, str]
) -> Iterator[Change]:
    for arm, check in decisions.outputs(before).drop(list(paired)).iterrows():
        yield Change(arm, "output", _agreement(check), NOT_MEASURED, UNDECIDED)
    for arm, check in decisions.outputs(after).drop(list(paired.values())).iterrows():
        verdict = REGRESSION if check["output"] == decisions.FAILED else UNDECIDED
        yield Change(arm, "output", NOT_MEASURED, _agreement(check), verdict)


def _boots(before: AblationRun, after: AblationRun, old_arm: str, arm: str) -> Iterator[Change]:
    old, new = (
        [trial.ok for trial in run.trials if trial.arm == name]
        for run, name in ((before, old_arm), (after, arm))
    )
    if not (old and new and all(old + new)):
        shown = (f"{s.count(False)} of {len(s)}" if s else NOT_MEASURED for s in (old, new))
        # An arm that failed at times, and now always does, is worse too.
        was, now = ((not all(side)) + (not any(side)) for side in (old, new))
        verdict = change.fault_verdict(was > now, now > was) if old and new else UNDECIDED
        if not old and not all(new):
            verdict = REGRESSION
        yield Change(arm, "failed boots", next(shown), next(shown), verdict)


def _agreement(check: pd.Series) -> str:
    if check["output"] == decisions.UNCHECKED:
        return f"{decisions.UNCHECKED}: {check['why']}"
    word = "WRONG" if check["output"] == decisions.FAILED else "right"
    if pd.notna(check["distance"]):
        return f"{word}, distance {check['distance']:.3f}"
    return f"{word}, {check['agreement']:.1%}"


def _output(before: AblationRun, after: AblationRun, old_arm: str, arm: str) -> Iterator[Change]:
    old, new = decisions.outputs(before).loc[old_arm], decisions.outputs(after).loc[arm]
    verdict = change.fault_verdict(
        old["output"] == decisions.FAILED, new["output"] == decisions.FAILED
    )
    if decisions.UNCHECKED in (old["output"], new["output"]) and verdict != REGRESSION:
        verdict = UNDECIDED
    yield Change(arm, "output", _agreement(old), _agreement(new), verdict)


def _recall(before: AblationRun, after: AblationRun, old_arm: str, arm: str) -> Iterator[Change]:
    old, new = tables.needles(before), tables.needles(after)
    same = ["round", "workload", "request"]
    both = old[old["arm"] == old_arm].merge(new[new["arm"] == arm], on=same)
    if len(both):
        was, now = both["recalled_x"].sum(), both["recalled_y"].sum()
        verdict = change.fault_verdict(was < now, now < was)
        old_cache = before.experiment.servers[old_arm].features.kv_cache_dtype
        is_another_cache = after.experiment.servers[arm].features.kv_cache_dtype != old_cache
        if now < was and is_another_cache and decisions.may_lose_needles(after, arm):
            verdict = UNDECIDED
        yield Change(arm, "needles", f"{was} of {len(both)}", f"{now} of {len(both)}", verdict)


def _engagement(
    before: AblationRun, after: AblationRun, old_arm: str, arm: str
) -> Iterator[Change]:
    counts = tables.engagement(before).merge(
        tables.engagement(after).query("arm == @arm"), on=["workload", "patch"]
    )
    ran = counts[counts["arm_x"] == old_arm].groupby("patch")[["count_x", "count_y"]].any()
    for patch, (was, now) in ran[ran["count_x"] != ran["count_y"]].iterrows():
        old, new = ("engaged" if side else decisions.IDLE for side in (was, now))
        yield Change(arm, patch, old, new, change.fault_verdict(not was, not now))


def _samples(run: AblationRun, arm: str, workload: str, column: str) -> pd.DataFrame:
    rows = tables.requests(run).rename(columns={column: "value"}).dropna(subset="value")
    rows = rows[(rows["arm"] == arm) & (rows["workload"] == workload)]
    # However often it is timed, a server that was already running is one boot.
    return rows.assign(boot="running") if run.experiment.servers[arm].url else rows


def _timed(
    before: AblationRun, after: AblationRun, old_arm: str, arm: str, workloads: list[str]
) -> Iterator[SpeedSamples]:
    sides = (before, old_arm), (after, arm)
    # The speed of wrong output means nothing.
    if any(decisions.outputs(run).loc[name, "output"] == decisions.FAILED for run, name in sides):
        return
    for workload in workloads:
        for measure, column, unit, is_a_time in _SPEEDS:
            old, new = (_samples(*side, workload, column) for side in sides)
            if len(old) and len(new):
                yield SpeedSamples(arm, f"{measure}, {workload}", unit, old, new, is_a_time)
