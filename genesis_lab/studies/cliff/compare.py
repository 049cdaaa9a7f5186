"""Compares two cliff studies by the longest prompt of each arm at each setting."""

from collections.abc import Iterator

from genesis_lab.report import changes as change
from genesis_lab.report import real_use_changes
from genesis_lab.report.changes import NOT_MEASURED, REGRESSION, UNDECIDED, Change
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import (
    MAX_MODEL_LEN,
    MemorySettingResult,
    setting_results,
)
from genesis_lab.studies.cliff.trials import is_valid_result


def _results_by_label(run: CliffRun, arm: str) -> dict[str, MemorySettingResult]:
    template = "utilisation {:g}" if run.experiment.utilisation else "a {:g} GiB cache"
    return {
        "its own sizing" if result.setting is None else template.format(result.setting): result
        for result in setting_results(run.experiment, run.trials)
        if result.arm == arm
    }


def _ended_in_a_failure(result: MemorySettingResult) -> bool:
    """Whether something longer failed, and not that its run stopped or asked for no more."""
    if result.limited_by == MAX_MODEL_LEN:
        return result.boot_edge.failure is not None
    return result.limited_by is not None


def _is_shorter(result: MemorySettingResult, other: MemorySettingResult) -> bool:
    resolution = max(side.experiment.resolution_for(side.arm) for side in (result, other))
    threshold = result.longest_prompt + resolution if result.longest_prompt else 0
    return _ended_in_a_failure(result) and other.longest_prompt > threshold


def _verdict(old: MemorySettingResult, new: MemorySettingResult) -> str:
    old_is_shorter = _is_shorter(old, new)
    new_is_shorter = _is_shorter(new, old)
    is_close = abs(old.longest_prompt - new.longest_prompt) <= new.experiment.resolution_for(
        new.arm
    )
    if old_is_shorter or new_is_shorter or is_close:
        return change.fault_verdict(old_is_shorter, new_is_shorter)
    return UNDECIDED


def changes(before: CliffRun, after: CliffRun, _margin: float) -> Iterator[Change]:
    """Yields a change per arm and setting. An edge's resolution takes the margin's place."""
    for old_arm, arm in change.paired_arms(before, after):
        old_results = _results_by_label(before, old_arm)
        new_results = _results_by_label(after, arm)
        has_failed_boot = any(t.arm == arm and not is_valid_result(t) for t in after.trials)
        if not (old_results.keys() & new_results.keys() or (old_results and has_failed_boot)):
            raise change.nothing_shared_error(
                f"measured setting of {arm}", old_results, new_results
            )
        for label, old in old_results.items():
            measure = f"longest prompt, {label}"
            old_length = f"{old.longest_prompt:,}"
            if new := new_results.get(label):
                yield Change(
                    arm, measure, old_length, f"{new.longest_prompt:,}", _verdict(old, new)
                )
            elif has_failed_boot and old.longest_prompt:
                yield Change(arm, measure, old_length, "a boot failed", REGRESSION)
            else:
                yield Change(arm, measure, old_length, NOT_MEASURED, UNDECIDED)
        yield from real_use_changes.changes(before, after, old_arm, arm)
