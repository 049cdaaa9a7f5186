"""Estimates the noise between a boot's requests, which is a floor for the noise between boots."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsqr


def _group_ids(samples: pd.DataFrame, *keys: str) -> np.ndarray:
    """Returns a number per combination of these keys. Two workloads have none in common."""
    columns = [key for key in ("workload", *keys) if key in samples]
    groups = samples.groupby(columns, sort=False, observed=True, dropna=False)
    return np.asarray(groups.ngroup())


def _one_hot(group_ids: np.ndarray) -> sparse.csr_array:
    rows = np.arange(len(group_ids))
    return sparse.csr_array((np.ones(len(group_ids)), (rows, group_ids)))


def _remove_prompt_effects(
    samples: pd.DataFrame, boots: np.ndarray, logs: np.ndarray
) -> tuple[np.ndarray, int]:
    """Returns the residuals of log value = boot + prompt, and the number of terms fitted."""
    prompts = _group_ids(samples, "prompt")
    # A prompt of one boot alone cannot be told from noise, so all such prompts share a term.
    is_shared = pd.Series(boots).groupby(prompts).transform("nunique").to_numpy() > 1
    prompts = pd.factorize(np.where(is_shared, prompts, -1))[0]
    design = sparse.hstack([_one_hot(boots), _one_hot(prompts)])
    fitted = design @ lsqr(design, logs, atol=1e-12, btol=1e-12)[0]
    # Each set of boots that prompts link together has one term too many.
    linked_sets, _ = connected_components(design.T @ design, directed=False)
    return logs - fitted, design.shape[1] - linked_sets


def estimate(samples: pd.DataFrame) -> float | None:
    """Returns the standard deviation of a request's log value, or None with nothing to compare.

    The optional column `prompt` names what was asked, since a prompt that is slow in every boot
    is not noise. The optional column `workload` pools several workloads.
    """
    if samples.empty:
        return None
    boots = _group_ids(samples, "arm", "boot")
    logs = pd.Series(np.log(samples["value"].to_numpy(float)))
    residuals = (logs - logs.groupby(boots).transform("mean")).to_numpy()
    num_terms = boots.max() + 1
    if "prompt" in samples:
        residuals, num_terms = _remove_prompt_effects(samples, boots, residuals)
    dof = len(samples) - num_terms
    return float(np.sqrt((residuals**2).sum() / dof)) if dof > 0 else None


def standard_error_of_boot_mean(samples: pd.DataFrame, borrowed: float | None = None) -> float:
    """Returns the standard error that request noise alone leaves in a boot's mean.

    `borrowed` stands in for the request noise when the samples cannot show it.
    """
    # A boot's mean is over all of its rows, whatever their workloads.
    samples = samples.drop(columns="workload", errors="ignore")
    measured = estimate(samples)
    noise = borrowed if measured is None else measured
    if not noise:
        return 0.0
    requests_per_boot = np.bincount(_group_ids(samples, "arm", "boot"))
    return noise * float(np.sqrt((1 / requests_per_boot).mean()))
