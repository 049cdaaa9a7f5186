"""A run's trials as flat tables."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from genesis_lab.catalogue.registry import find
from genesis_lab.runs.folder import Run, Trial
from genesis_lab.studies.ablation import SCORING, TIMING


def _finished(run: Run, kind: str) -> list[Trial]:
    return [trial for trial in run.trials if trial.kind == kind and trial.ok]


def requests(run: Run) -> pd.DataFrame:
    """One row a timed request."""
    columns = ["arm", "boot", "round", "workload", "ttft_s", "wall_tok_s", "decode_tok_s"]
    rows = [
        (
            trial.arm,
            trial.id,
            trial.round,
            workload["name"],
            request["first_token_seconds"],
            request["output_tokens"] / request["wall_seconds"],
            # An answer that arrives in one chunk has no decode time.
            request["decode_tokens"] / request["decode_seconds"]
            if request["decode_tokens"]
            else None,
        )
        for trial in _finished(run, TIMING)
        for workload in trial.result["workloads"]
        for request in workload["requests"]
    ]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[-3:], float))


def workloads(run: Run) -> pd.DataFrame:
    """One row a workload of a boot."""
    columns = ["arm", "boot", "workload", "drafts", "accepted", "peak_bytes"]
    rows = [
        (t.arm, t.id, w["name"], w["drafts"], w["accepted"], t.result["peak_memory_bytes"])
        for t in _finished(run, TIMING)
        for w in t.result["workloads"]
    ]
    return pd.DataFrame(rows, columns=columns).astype({"peak_bytes": float})


def installed(run: Run, arm: str) -> list[str]:
    """From the receipts: `recommended` may have meant fewer patches when the run was recorded."""
    for trial in _finished(run, TIMING):
        if trial.arm == arm:
            return list(trial.result["receipts"][0]["engaged"])
    return list(run.experiment.servers[arm].plan.settings)


def engagement(run: Run) -> pd.DataFrame:
    """How often each patch ran, in each workload of each boot, or else while it booted."""
    rows: list[tuple[object, ...]] = []
    for trial in _finished(run, TIMING):
        early = [patch for patch in installed(run, trial.arm) if find(patch).at_boot]
        for patch in early:
            count = sum(receipt["engaged"][patch] for receipt in trial.result["receipts"])
            rows.append((trial.arm, trial.id, "the boot", patch, count))
        for workload in trial.result["workloads"]:
            counts = (pair for pair in workload["engaged"].items() if pair[0] not in early)
            rows += [(trial.arm, trial.id, workload["name"], *pair) for pair in counts]
    return pd.DataFrame(rows, columns=["arm", "boot", "workload", "patch", "count"])


def needles(run: Run) -> pd.DataFrame:
    """One row a needle. Dummy weights can find none, and are left out."""
    rows = [
        (trial.arm, trial.round, workload["name"], number, request["recalled"])
        for trial in _finished(run, TIMING)
        if not run.experiment.servers[trial.arm].dummy_weights
        for workload in trial.result["workloads"]
        for number, request in enumerate(workload["requests"])
        if "recalled" in request
    ]
    return pd.DataFrame(rows, columns=["arm", "round", "workload", "request", "recalled"])


def scores(run: Run) -> pd.DataFrame:
    """One row a request that a reference has scored."""
    arms = {trial.id: trial.arm for trial in _finished(run, TIMING)}
    rows = [
        {"arm": arms[boot], "boot": boot, **score}
        for trial in _finished(run, SCORING)
        for boot, boot_scores in trial.result["scores"].items()
        if boot in arms
        for score in boot_scores
    ]
    return pd.DataFrame(
        rows, columns=["arm", "boot", "workload", "tokens", "agreed", "regret_nats"]
    )


def failures(run: Run[Any], stands: Callable[[Trial], bool] = lambda t: t.ok) -> pd.DataFrame:
    rows = [(t.id, t.arm, t.outcome, t.cause) for t in run.trials if not stands(t)]
    return pd.DataFrame(rows, columns=["trial", "arm", "outcome", "cause"])
