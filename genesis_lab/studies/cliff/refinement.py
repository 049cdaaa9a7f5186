"""Chooses one more memory setting to try, once those of the experiment have their results."""

import itertools
from collections.abc import Sequence

from genesis_lab.studies.cliff import forecast
from genesis_lab.studies.cliff.experiment import CliffExperiment
from genesis_lab.studies.cliff.memory_settings import RUN_TIME_FAILURE, MemorySettingResult

# Settings nearer than this share of their size are not told apart.
MIN_RELATIVE_GAP = 0.008


def next_setting(
    experiment: CliffExperiment, arm_results: Sequence[MemorySettingResult]
) -> float | None:
    """Returns the middle of the widest gap between neighbours that different things limit.

    The longest prompt lies where `max_model_len` gives way to a run-time failure as the limit.
    Nothing is taken to be monotone.
    """
    if [result.setting for result in arm_results] == [None]:
        return _least_cache_for_target(experiment, arm_results[0])
    limits = {result.setting: result.limited_by for result in arm_results if result.setting}
    gaps = []
    for lower, upper in itertools.pairwise(sorted(limits)):
        pair = {limits[lower], limits[upper]}
        limits_differ = len(pair) == 2 and None not in pair
        may_hold_the_best = experiment.target or RUN_TIME_FAILURE in pair
        if limits_differ and may_hold_the_best and upper - lower > MIN_RELATIVE_GAP * upper:
            middle = float(f"{(lower + upper) / 2:.4g}")
            gaps.append((upper - lower, middle))
    return max(gaps)[1] if gaps else None


def _least_cache_for_target(
    experiment: CliffExperiment, result: MemorySettingResult
) -> float | None:
    """Returns a cache size to try where vLLM's own sizing missed the target.

    The least cache that holds the target leaves the most memory for everything else.
    """
    if result.longest_prompt or not (experiment.target and experiment.run_time_ceilings):
        return None
    spec = experiment.servers[result.arm]
    return forecast.least_cache_gib(spec, experiment.device, result.length_limit)
