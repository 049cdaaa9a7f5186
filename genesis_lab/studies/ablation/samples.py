"""An ablation's timed requests as a table, and the stop that they may allow."""

from collections.abc import Sequence

import pandas as pd

from genesis_lab.runs.servers.trial import Trial
from genesis_lab.stats import power, request_noise
from genesis_lab.stats.effects import effects
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.trials import TIMING

SPEEDS = ["ttft_s", "prefill_tok_s", "wall_tok_s", "decode_tok_s"]


def requests(trials: Sequence[Trial]) -> pd.DataFrame:
    """One row a timed request."""
    rows = [
        (
            *(trial.arm, trial.id, trial.round, workload["name"], request.get("loops")),
            request["first_token_seconds"],
            request.get("prompt_tokens", 0) / request["first_token_seconds"] or None,
            request["output_tokens"] / request["wall_seconds"],
            # An answer that arrives in one chunk has no decode time.
            request["decode_tokens"] / request["decode_seconds"]
            if request["decode_tokens"]
            else None,
            request.get("prompt_digest"),
        )
        for trial in trials
        if trial.kind == TIMING.name and trial.ok
        for workload in trial.result["workloads"]
        for request in workload["requests"]
    ]
    columns = ["arm", "boot", "round", "workload", "loops", *SPEEDS, "prompt"]
    frame = pd.DataFrame(rows, columns=columns)
    return frame.astype(dict.fromkeys(["loops", *SPEEDS], float))


def decode_speeds(table: pd.DataFrame) -> pd.DataFrame:
    """As `effects` takes them."""
    return table.dropna(subset="decode_tok_s").rename(columns={"decode_tok_s": "value"})


def _rounds_begun(trials: Sequence[Trial]) -> int:
    return len({trial.round for trial in trials if trial.kind == TIMING.name})


def alpha(experiment: AblationExperiment, trials: Sequence[Trial]) -> float:
    """For one workload, so that those of all workloads hold together."""
    spent = (
        power.alpha_at(_rounds_begun(trials), experiment.rounds) if experiment.stop_early else ALPHA
    )
    return spent / len(experiment.timed_workloads)


def is_decided(experiment: AblationExperiment, trials: Sequence[Trial]) -> bool:
    """Whether every arm that boots has its verdict on every workload."""
    if not experiment.stop_early or _rounds_begun(trials) < power.FIRST_LOOK:
        return False
    baseline, level = experiment.baseline_arm, alpha(experiment, trials)
    speeds = decode_speeds(requests(trials))
    noise = request_noise.estimate(speeds)
    each = [samples for _, samples in speeds.groupby("workload")]
    return bool(each) and all(
        baseline in set(samples["arm"])
        and "undecided"
        not in set(effects(samples, baseline, alpha=level, borrowed_noise=noise)["verdict"])
        for samples in each
    )
