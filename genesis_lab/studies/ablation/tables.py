"""A run's trials as flat tables."""

import pandas as pd

from genesis_lab.runs.memo import cached_per_run
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.ablation import samples
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.trials import TIMING

# In place of a workload's name, for a patch whose work is over before the first request.
THE_BOOT = "the boot"
_RECORDED = ("drafts", "accepted", "seconds", "joules", "cache_queries", "cache_hits")


def _finished(run: AblationRun, kind: str) -> list[Trial]:
    return [trial for trial in run.trials if trial.kind == kind and trial.ok]


@cached_per_run
def requests(run: AblationRun) -> pd.DataFrame:
    return samples.requests(run.trials)


@cached_per_run
def workloads(run: AblationRun) -> pd.DataFrame:
    """One row a workload of a boot. What an older run did not record is missing."""
    rows = [
        (
            *(t.arm, t.id, w["name"], w.get("accepted_by_position", [])),
            *map(w.get, _RECORDED),
            sum(request["output_tokens"] for request in w["requests"]),
            *(t.result["peak_memory_bytes"], t.result.get("power_limit_watts")),
        )
        for t in _finished(run, TIMING.name)
        for w in t.result["workloads"]
    ]
    figures = [*_RECORDED, "tokens", "peak_bytes", "watts"]
    frame = pd.DataFrame(rows, columns=["arm", "boot", "workload", "by_position", *figures])
    return frame.astype(dict.fromkeys(figures, float))


def flags(run: AblationRun) -> pd.DataFrame:
    """One row for each reason to doubt a boot's timing."""
    rows = [
        (t.id, t.arm, flag)
        for t in _finished(run, TIMING.name)
        for flag in t.result.get("flags", ())
    ]
    return pd.DataFrame(rows, columns=["trial", "arm", "flag"])


def compiled(run: AblationRun, arm: str) -> list[str]:
    """The kernels that compiled inside the arm's timed requests."""
    results = (trial.result for trial in _finished(run, TIMING.name) if trial.arm == arm)
    each = (workload.get("compiled", ()) for own in results for workload in own["workloads"])
    return sorted(set().union(*each))


@cached_per_run
def _receipted(run: AblationRun) -> dict[str, list[str]]:
    receipts = ((trial.arm, trial.result["receipts"]) for trial in _finished(run, TIMING.name))
    return {arm: list(own[0]["engaged"]) for arm, own in receipts if own}


def installed(run: AblationRun, arm: str) -> list[str]:
    """From the receipts: `recommended` may have meant fewer patches when the run was recorded."""
    return _receipted(run).get(arm, list(run.experiment.servers[arm].plan.settings))


@cached_per_run
def engagement(run: AblationRun) -> pd.DataFrame:
    """How often each patch ran, in each workload of each boot, or else while it booted."""
    rows: list[tuple[object, ...]] = []
    early = {
        arm: [p for p in own if run.experiment.patch_info(p).at_boot]
        for arm, own in _receipted(run).items()
    }
    for trial in _finished(run, TIMING.name):
        at_boot = early.get(trial.arm, [])
        for patch in at_boot:
            count = sum(receipt["engaged"][patch] for receipt in trial.result["receipts"])
            rows.append((trial.arm, trial.id, THE_BOOT, patch, count))
        for workload in trial.result["workloads"]:
            counts = (pair for pair in workload["engaged"].items() if pair[0] not in at_boot)
            rows += [(trial.arm, trial.id, workload["name"], *pair) for pair in counts]
    return pd.DataFrame(rows, columns=["arm", "boot", "workload", "patch", "count"])


@cached_per_run
def needles(run: AblationRun) -> pd.DataFrame:
    """One row a needle. Dummy weights can find none, and are left out."""
    rows = [
        (trial.arm, trial.round, workload["name"], number, request["recalled"])
        for trial in _finished(run, TIMING.name)
        if not run.experiment.servers[trial.arm].dummy_weights
        for workload in trial.result["workloads"]
        for number, request in enumerate(workload["requests"])
        if "recalled" in request
    ]
    return pd.DataFrame(rows, columns=["arm", "round", "workload", "request", "recalled"])
