"""Judges the probes of real use, the user's score and the soak."""

from typing import Any, NamedTuple

import pandas as pd

from genesis_lab.runs.servers.real_use import (
    FAILED,
    REAL_USE,
    SKIPPED,
    ProbeResult,
    RealUseResult,
    ScoreResult,
    SoakResult,
)
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.server import synthetic
from genesis_lab.workloads import soak

PASSED, SERVED, WRONG_ANSWER = "passed", "served", "wrong answer"


class Judgement(NamedTuple):
    result: str
    detail: str


def judge_probe(probe: ProbeResult, has_synthetic_output: bool = False) -> Judgement:
    """Judges a probe. Synthetic output means nothing, so it only has to be served."""
    if probe["outcome"] in (FAILED, SKIPPED):
        return Judgement(probe["outcome"], probe["cause"])
    prompt_size = f"{probe['prompt_tokens']:,} tokens"
    if probe["is_empty"]:
        return Judgement(FAILED, f"{prompt_size}, and an empty answer")
    if has_synthetic_output or probe["is_right"] is None:
        return Judgement(SERVED, f"{prompt_size}; the answer was not checked")
    return Judgement(PASSED if probe["is_right"] else WRONG_ANSWER, prompt_size)


def _judge_score(score: ScoreResult) -> Judgement:
    if "cause" in score:
        return Judgement(FAILED, score["cause"])
    return Judgement(f"scored {score['value']:g}", "-")


def judge_soak(result: SoakResult) -> Judgement:
    cycles = [soak.Cycle(**cycle) for cycle in result["cycles"]]
    if faults := soak.failure_reasons(cycles, result["cause"]):
        return Judgement(FAILED, "; ".join(faults))
    memory = "is not known"
    if cycles[0].memory_mib:
        memory = f"grew by {soak.growth_mib(cycles):.0f} MiB"
    detail = (
        f"{len(cycles)} cycles in {cycles[-1].seconds / 60:.1f} min: memory {memory}, and speed "
        f"ended at {soak.speed_ratio(cycles):.0%}"
    )
    return Judgement(PASSED, detail)


def _latest_by_arm(run: ServerRun[Any]) -> dict[str, RealUseResult]:
    return {trial.arm: trial.result for trial in REAL_USE.ok_in(run.trials)}


def scores(run: ServerRun[Any]) -> dict[str, float]:
    """Returns the score that the user's command gave each arm, where it gave one."""
    return {
        arm: result["score"]["value"]
        for arm, result in _latest_by_arm(run).items()
        if "value" in result.get("score", {})
    }


def results(run: ServerRun[Any]) -> pd.DataFrame:
    """Returns a row per probe, score and soak of each arm's latest successful trial."""
    has_synthetic_output = run.experiment.model in synthetic.MODELS or any(
        server.dummy_weights or server.synthetic_acceptance
        for server in run.experiment.servers.values()
    )
    rows = []
    for arm, result in _latest_by_arm(run).items():
        for probe in result["probes"]:
            rows.append((arm, probe["name"], *judge_probe(probe, has_synthetic_output)))
        if "score" in result:
            rows.append((arm, "score", *_judge_score(result["score"])))
        if "soak" in result:
            rows.append((arm, "soak", *judge_soak(result["soak"])))
    return pd.DataFrame(rows, columns=["arm", "probe", "result", "detail"])
