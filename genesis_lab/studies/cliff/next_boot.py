"""Chooses the `max_model_len` of a memory setting's next boot."""

from collections.abc import Iterable

from genesis_lab.studies.cliff import forecast
from genesis_lab.studies.cliff.cliff_boot import CliffBoot
from genesis_lab.studies.cliff.memory_settings import MemorySettingResult
from genesis_lab.workloads.ceilings import BOOT, SERVED, Probe


def next_boot(
    result: MemorySettingResult, arm_results: Iterable[MemorySettingResult]
) -> CliffBoot | None:
    """Returns the setting's next boot, or None if it needs no more."""
    experiment = result.experiment
    if len(result.boots) >= experiment.max_boots:
        return None
    neighbour = _nearest_that_boots(result, arm_results)
    seeks_boot_edge = BOOT in experiment.ceilings
    if seeks_boot_edge or result.max_model_len is None:
        max_model_len = result.boot_edge.next_length(
            boot_index=len(result.boots),
            confirm=experiment.confirm and seeks_boot_edge,
            first_guess=lambda: _first_max_model_len(result, neighbour),
        )
        if max_model_len:
            return CliffBoot(result, max_model_len, neighbour)
    if result.max_model_len is None:
        return None
    reboot = CliffBoot(result, result.max_model_len, neighbour)
    return reboot if reboot.next_probe([Probe(BOOT, result.max_model_len, SERVED)]) else None


def _nearest_that_boots(
    result: MemorySettingResult, arm_results: Iterable[MemorySettingResult]
) -> MemorySettingResult | None:
    others = [o for o in arm_results if o.max_model_len and o.setting != result.setting]
    return min(
        others, key=lambda other: abs((other.setting or 0) - (result.setting or 0)), default=None
    )


def _predicted_max_model_len(result: MemorySettingResult) -> int | None:
    spec = result.experiment.server_at(result.arm, result.setting, max_model_len=None)
    return forecast.longest_boot(spec, result.experiment.device, result.length_limit)


def _first_max_model_len(
    result: MemorySettingResult, neighbour: MemorySettingResult | None
) -> int | None:
    """Returns the forecast corrected by its error at the neighbour, or else the neighbour's."""
    predicted = _predicted_max_model_len(result)
    if predicted is None:
        return neighbour.max_model_len if neighbour else None
    if neighbour and neighbour.max_model_len:
        measured = neighbour.max_model_len
        predicted += measured - (_predicted_max_model_len(neighbour) or measured)
    return max(predicted, 1)
