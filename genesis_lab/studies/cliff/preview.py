"""Says, before the first boot, which model a cliff study serves and roughly what it will cost."""

import statistics
from collections.abc import Sequence

from genesis_lab.runs.servers import estimate
from genesis_lab.runs.servers.estimate import TypicalSpeed
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.cliff.cliff_boot import CliffBoot
from genesis_lab.studies.cliff.experiment import CliffExperiment
from genesis_lab.studies.cliff.trials import CLIFF, probes_of
from genesis_lab.workloads.ceilings import CONCURRENT


def _probe_seconds(experiment: CliffExperiment, max_model_len: int, speed: TypicalSpeed) -> float:
    """Returns the time that one setting's probes take, if each ceiling serves its full length."""
    prompt_tokens = experiment.target or max_model_len
    request_seconds = (
        prompt_tokens / speed.prefill_tok_s + experiment.output_tokens / speed.decode_tok_s
    )
    requests_per_boot = experiment.repeats * sum(
        experiment.streams if ceiling == CONCURRENT else 1
        for ceiling in experiment.run_time_ceilings
    )
    probed_boots = 2 if experiment.confirm else 1
    return probed_boots * requests_per_boot * request_seconds


def _seconds_left(
    experiment: CliffExperiment, trials: Sequence[Trial], pending: Sequence[CliffBoot], boots: int
) -> tuple[float, str]:
    """Returns the time for the boots and their probes, and what that figure rests on."""
    measured = [
        trial.boot_seconds + sum(probe.seconds or 0 for probe in probes_of(trial))
        for trial in CLIFF.ok_in(trials)
        if trial.boot_seconds
    ]
    if measured:
        return boots * statistics.mean(measured), "going by the boots and probes so far"
    speed = estimate.typical_speed(experiment)
    probing = sum(_probe_seconds(experiment, boot.max_model_len, speed) for boot in pending)
    basis = f"at {speed.boot_seconds} s per boot and a prefill of {speed.prefill_tok_s:,} tok/s"
    return boots * speed.boot_seconds + probing, basis


def sentences(
    experiment: CliffExperiment, trials: Sequence[Trial], pending: Sequence[CliffBoot], boots: int
) -> list[str]:
    """Returns the preview. `pending` has each unfinished setting's next boot, of `boots` in all."""
    if not boots:
        return ["Nothing is left to boot."]
    seconds, basis = _seconds_left(experiment, trials, pending, boots)
    lines = estimate.sentences(experiment, f"about {boots}", seconds, basis)
    if pending and experiment.refine and (len(experiment.settings) > 1 or experiment.target):
        lines.append(f"Settings that `refine` may add to each arm: at most {experiment.refine}.")
    if experiment.has_real_use:
        lines.append("The requests of real use and any soak come on top of that time.")
    if "model" not in experiment.model_fields_set:
        lines.append("No model was named, so that is the default. Set `model` to measure another.")
    return lines
