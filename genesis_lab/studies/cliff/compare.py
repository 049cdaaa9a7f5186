"""Two cliff studies: the longest prompt of each arm at each setting."""

from collections.abc import Iterator

from genesis_lab.report import changes as change
from genesis_lab.report import real_use_changes
from genesis_lab.report.changes import NOT_MEASURED, REGRESSION, UNDECIDED, Change
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.studies.cliff import memory_settings
from genesis_lab.studies.cliff.experiment import CliffExperiment
from genesis_lab.studies.cliff.memory_settings import MemorySettingResult


def _by_setting(run: ServerRun[CliffExperiment], arm: str) -> dict[str, MemorySettingResult]:
    form = "utilisation {:g}" if run.experiment.utilisation else "a {:g} GiB cache"
    return {
        "its own sizing" if found.setting is None else form.format(found.setting): found
        for found in memory_settings.setting_results(run.experiment, run.trials)
        if found.arm == arm
    }


def _is_shorter(one: MemorySettingResult, other: MemorySettingResult) -> bool:
    """Because it met its end, and not because its run stopped or asked for less."""
    step = max(side.experiment.resolution_for(side.arm) for side in (one, other))
    met_its_end = one.ends_in in (memory_settings.NO_BOOT, memory_settings.DEATH) or (
        one.ends_in == memory_settings.ADMISSION and one.admission.failure is not None
    )
    return met_its_end and other.longest > (one.longest and one.longest + step)


def _verdict(old: MemorySettingResult, new: MemorySettingResult) -> str:
    was, now = _is_shorter(old, new), _is_shorter(new, old)
    is_close = abs(old.longest - new.longest) <= new.experiment.resolution_for(new.arm)
    return change.fault_verdict(was, now) if was or now or is_close else UNDECIDED


def changes(
    before: ServerRun[CliffExperiment], after: ServerRun[CliffExperiment], _margin: float
) -> Iterator[Change]:
    """An edge is known to within its resolution, which takes the margin's place."""
    for old_arm, arm in change.paired_arms(before, after):
        old, new = _by_setting(before, old_arm), _by_setting(after, arm)
        is_broken = any(
            t.arm == arm and not memory_settings.is_valid_result(t) for t in after.trials
        )
        if not (old.keys() & new.keys() or (old and is_broken)):
            raise change.nothing_shared(f"measured setting of {arm}", old, new)
        for setting, was in old.items():
            measure, shown = f"longest prompt, {setting}", f"{was.longest:,}"
            if now := new.get(setting):
                yield Change(arm, measure, shown, f"{now.longest:,}", _verdict(was, now))
            elif is_broken and was.longest:
                yield Change(arm, measure, shown, "a boot failed", REGRESSION)
            else:
                yield Change(arm, measure, shown, NOT_MEASURED, UNDECIDED)
        yield from real_use_changes.changes(before, after, old_arm, arm)
