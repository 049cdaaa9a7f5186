"""What the probes of real use, the user's score and the soak came to."""

from typing import Any

import pandas as pd

from genesis_lab.runs.servers.real_use import FAILED, REAL_USE, SKIPPED
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.server import synthetic
from genesis_lab.workloads import soak

PASSED, SERVED, WRONG_ANSWER = "passed", "served", "wrong answer"


def judged(probe: dict[str, Any], is_meaningless: bool = False) -> tuple[str, str]:
    """Its result, and a detail."""
    if probe["outcome"] in (FAILED, SKIPPED):
        return probe["outcome"], probe["cause"]
    size = f"{probe['prompt_tokens']:,} tokens"
    if probe["is_empty"]:
        return FAILED, f"{size}, and an empty answer"
    if is_meaningless or probe["is_right"] is None:
        return SERVED, f"{size}; the answer was not checked"
    return PASSED if probe["is_right"] else WRONG_ANSWER, size


def _score(score: dict[str, Any]) -> tuple[str, str]:
    return (FAILED, score["cause"]) if "cause" in score else (f"scored {score['value']:g}", "-")


def _soak(result: dict[str, Any]) -> tuple[str, str]:
    cycles = [soak.Cycle(**cycle) for cycle in result["cycles"]]
    if faults := soak.faults(cycles, result["cause"]):
        return FAILED, "; ".join(faults)
    grew = f"grew by {soak.growth_mib(cycles):.0f} MiB" if cycles[0].memory_mib else "is not known"
    return PASSED, (
        f"{len(cycles)} cycles in {cycles[-1].seconds / 60:.1f} min: memory {grew}, and speed "
        f"ended at {soak.speed_share(cycles):.0%}"
    )


def _latest(run: ServerRun[Any]) -> dict[str, Any]:
    return {trial.arm: trial.result for trial in REAL_USE.ok_in(run.trials)}


def scores(run: ServerRun[Any]) -> dict[str, float]:
    """From the user's command, by arm."""
    each = {arm: result.get("score", {}) for arm, result in _latest(run).items()}
    return {arm: score["value"] for arm, score in each.items() if "value" in score}


def results(run: ServerRun[Any]) -> pd.DataFrame:
    is_meaningless = run.experiment.model in synthetic.MODELS or any(
        server.dummy_weights or server.synthetic_acceptance
        for server in run.experiment.servers.values()
    )
    rows = []
    for arm, result in _latest(run).items():
        rows += [(arm, p["name"], *judged(p, is_meaningless)) for p in result["probes"]]
        if "score" in result:
            rows.append((arm, "score", *_score(result["score"])))
        if "soak" in result:
            rows.append((arm, "soak", *_soak(result["soak"])))
    return pd.DataFrame(rows, columns=["arm", "probe", "result", "detail"])
