"""An ablation's trials as flat tables."""

import pandas as pd

from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.memo import cached_per_run
from genesis_lab.studies.ablation import draft_sources, samples
from genesis_lab.studies.ablation.experiment import AblationRun

# In place of a workload's name, for a patch whose work is over before the first request.
THE_BOOT = "the boot"
_WORKLOAD_NUMBERS = ("drafts", "accepted", "seconds", "joules", "cache_queries", "cache_hits")
_BOOT_NUMBERS = ("peak_memory_bytes", "power_limit_watts", "cache_tokens")


@cached_per_run
def requests(run: AblationRun) -> pd.DataFrame:
    return samples.requests(run.trials)


@cached_per_run
def workloads(run: AblationRun) -> pd.DataFrame:
    """Returns one row per workload and boot. What an older run did not record is missing."""
    rows = [
        {
            "arm": trial.arm,
            "boot": trial.id,
            "round": trial.round,
            "workload": workload["name"],
            "accepted_by_position": workload.get("accepted_by_position", []),
            "accepted_from_context": draft_sources.accepted_from_context(
                run.experiment.servers.get(trial.arm), workload
            ),
            "output_tokens": sum(request["output_tokens"] for request in workload["requests"]),
            **{key: workload.get(key) for key in _WORKLOAD_NUMBERS},
            **{key: trial.result.get(key) for key in _BOOT_NUMBERS},
        }
        for trial in TIMING.ok_in(run.trials)
        for workload in trial.result["workloads"]
    ]
    labels = ["arm", "boot", "round", "workload", "accepted_by_position"]
    numbers = ["output_tokens", "accepted_from_context", *_WORKLOAD_NUMBERS, *_BOOT_NUMBERS]
    return pd.DataFrame(rows, columns=labels + numbers).astype(dict.fromkeys(numbers, float))


def flags(run: AblationRun) -> pd.DataFrame:
    """Returns one row for each reason to doubt a boot's timing."""
    rows = [
        (trial.id, trial.arm, flag)
        for trial in TIMING.ok_in(run.trials)
        for flag in trial.result.get("flags", ())
    ]
    return pd.DataFrame(rows, columns=["trial", "arm", "flag"])


def compiled_kernels(run: AblationRun, arm: str) -> list[str]:
    """Returns the kernels that compiled inside the arm's timed requests."""
    kernels = {
        kernel
        for trial in TIMING.ok_in(run.trials)
        if trial.arm == arm
        for workload in trial.result["workloads"]
        for kernel in workload.get("compiled", ())
    }
    return sorted(kernels)


@cached_per_run
def installed_patches(run: AblationRun) -> dict[str, list[str]]:
    """Returns each arm's patches, from its receipts if it has any.

    A preset may have meant fewer patches when the run was recorded than it does today.
    """
    receipts = {trial.arm: trial.result["receipts"] for trial in TIMING.ok_in(run.trials)}
    return {
        arm: list(receipts[arm][0]["engaged"])
        if receipts.get(arm)
        else run.experiment.planned_patches(arm)
        for arm in run.experiment.servers
    }


@cached_per_run
def engagement(run: AblationRun) -> pd.DataFrame:
    """Returns how often each patch ran, in each workload of each boot, or else while it booted."""
    boot_time_patches = {
        arm: [patch for patch in patches if run.experiment.patch_info(patch).at_boot]
        for arm, patches in installed_patches(run).items()
    }
    rows = []
    for trial in TIMING.ok_in(run.trials):
        receipts = trial.result["receipts"]
        at_boot = boot_time_patches.get(trial.arm, []) if receipts else []
        for patch in at_boot:
            count = sum(receipt["engaged"][patch] for receipt in receipts)
            rows.append((trial.arm, trial.id, THE_BOOT, patch, count))
        for workload in trial.result["workloads"]:
            for patch, count in workload["engaged"].items():
                if patch not in at_boot:
                    rows.append((trial.arm, trial.id, workload["name"], patch, count))
    return pd.DataFrame(rows, columns=["arm", "boot", "workload", "patch", "count"])


@cached_per_run
def needles(run: AblationRun) -> pd.DataFrame:
    """Returns one row per needle. Dummy weights can find none, and are left out."""
    rows = requests(run).dropna(subset="recalled").astype({"recalled": bool})
    real_arms = [arm for arm, server in run.experiment.servers.items() if not server.dummy_weights]
    return rows.loc[
        rows["arm"].isin(real_arms), ["arm", "round", "workload", "request", "recalled"]
    ]
