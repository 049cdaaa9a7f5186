"""Turns the user's hours into a number of boots."""

import statistics
from collections.abc import Sequence

from genesis_lab.runs.servers import estimate
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.optimize.boot_task import BOOT
from genesis_lab.studies.optimize.experiment import OptimizeExperiment
from genesis_lab.studies.optimize.run import Journal

# The output check takes up to two boots, and so does the perplexity.
CHECK_BOOTS = 4
# The finalist and the simple config each get the full context and a soak.
PROOFS = 2
MAX_BOOTS = 1000


def check_boots(experiment: OptimizeExperiment) -> int:
    return CHECK_BOOTS if experiment.has_real_output else 0


def seconds_per_boot(
    experiment: OptimizeExperiment, journal: Journal, trials: Sequence[Trial]
) -> float:
    """Returns the time of a boot with its requests: as measured, or else at typical speeds."""
    measured = [(t.boot_seconds or 0) + t.result["seconds"] for t in BOOT.ok_in(trials)]
    if measured:
        return float(statistics.median(measured))
    speed = estimate.typical_speed(experiment)
    seconds = float(speed.boot_seconds)
    for workload in journal.workloads:
        new_tokens = (workload.prompt_tokens or 0) - workload.shared_tokens
        request = new_tokens / speed.prefill_tok_s + workload.max_tokens / speed.decode_tok_s
        turns = (workload.requests + workload.warm_ups) / workload.streams
        seconds += turns * request + workload.shared_tokens / speed.prefill_tok_s
    return seconds


def max_boots(experiment: OptimizeExperiment, journal: Journal, trials: Sequence[Trial]) -> int:
    prefill_seconds = journal.needs.context / estimate.typical_speed(experiment).prefill_tok_s
    proofs = PROOFS * (prefill_seconds + 60 * experiment.soak_minutes)
    in_time = (3600 * experiment.hours - proofs) / seconds_per_boot(experiment, journal, trials)
    return min(max(int(in_time), 0), experiment.boots or MAX_BOOTS)
