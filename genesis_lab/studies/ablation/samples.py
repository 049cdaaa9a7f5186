"""An ablation's timed requests as a table, and whether they allow an early stop."""

from collections.abc import Sequence

import pandas as pd

from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.stats import power, request_noise
from genesis_lab.stats.effects import effects
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.workloads.results import TimedRequest

SPEEDS = ["ttft_s", "prefill_tok_s", "wall_tok_s", "decode_tok_s"]


_REQUEST_COLUMNS = ["arm", "boot", "round", "workload", "request", "prompt"]
_MARKS = ["loops", "recalled", "correct", "cut_off"]
_OPTIONAL_NUMBERS = ["prompt_tokens", "output_tokens", "wall_s", *_MARKS, *SPEEDS]


def _measurements(request: TimedRequest) -> dict[str, object]:
    ttft = request["first_token_seconds"]
    # An answer that arrives in one chunk has no decode time.
    has_decode = bool(request["decode_tokens"])
    is_scored = "correct" in request
    return {
        "prompt": request["prompt_digest"],
        "prompt_tokens": request["prompt_tokens"],
        "output_tokens": request["output_tokens"],
        "loops": request.get("loops"),
        "recalled": request.get("recalled"),
        "correct": request.get("correct"),
        "cut_off": request.get("finish_reason") != "stop" if is_scored else None,
        "wall_s": request["wall_seconds"],
        "ttft_s": ttft,
        "prefill_tok_s": request["prompt_tokens"] / ttft or None,
        "wall_tok_s": request["output_tokens"] / request["wall_seconds"],
        "decode_tok_s": request["decode_tokens"] / request["decode_seconds"]
        if has_decode
        else None,
    }


def requests(trials: Sequence[Trial]) -> pd.DataFrame:
    """Returns one row per timed request."""
    rows = [
        {
            "arm": trial.arm,
            "boot": trial.id,
            "round": trial.round,
            "workload": workload["name"],
            "request": number,
            **_measurements(request),
        }
        for trial in TIMING.ok_in(trials)
        for workload in trial.result["workloads"]
        for number, request in enumerate(workload["requests"], 1)
    ]
    frame = pd.DataFrame(rows, columns=[*_REQUEST_COLUMNS, *_OPTIONAL_NUMBERS])
    return frame.astype(dict.fromkeys(_OPTIONAL_NUMBERS, float))


def decode_speeds(requests: pd.DataFrame) -> pd.DataFrame:
    """Returns the requests as the samples that `effects` takes."""
    return requests.dropna(subset="decode_tok_s").rename(columns={"decode_tok_s": "value"})


def _rounds_begun(trials: Sequence[Trial]) -> int:
    return len({trial.round for trial in TIMING.all_in(trials)})


def alpha(experiment: AblationExperiment, trials: Sequence[Trial]) -> float:
    """Returns the error rate for one workload, so that all workloads' intervals hold together."""
    overall = ALPHA
    if experiment.stop_early:
        overall = power.alpha_at_look(_rounds_begun(trials), experiment.rounds)
    return overall / len(experiment.timed_workloads)


def is_decided(experiment: AblationExperiment, trials: Sequence[Trial]) -> bool:
    """Whether the run may stop early: every arm that boots has its verdict on every workload."""
    if not experiment.stop_early or _rounds_begun(trials) < power.FIRST_LOOK:
        return False
    baseline = experiment.baseline_arm
    workload_alpha = alpha(experiment, trials)
    speeds = decode_speeds(requests(trials))
    noise = request_noise.estimate(speeds)
    for _, samples in speeds.groupby("workload"):
        if baseline not in set(samples["arm"]):
            return False
        verdicts = effects(samples, baseline, alpha=workload_alpha, borrowed_noise=noise)["verdict"]
        if "undecided" in set(verdicts):
            return False
    return not speeds.empty
