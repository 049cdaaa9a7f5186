"""The noise between a boot's requests, which is a floor for the noise between boots."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsqr


def _numbered(samples: pd.DataFrame, *keys: str) -> Any:
    """A number for each combination of these keys. Two workloads have none in common."""
    columns = [key for key in ("workload", *keys) if key in samples]
    return samples.groupby(columns, sort=False, observed=True, dropna=False).ngroup().to_numpy()


def _indicators(numbers: Any) -> Any:
    rows = np.arange(len(numbers))
    return sparse.csr_array((np.ones(len(numbers)), (rows, numbers)))


def _without_prompts(samples: pd.DataFrame, boots: Any, logs: Any) -> tuple[Any, int]:
    """The residuals of log value = boot + prompt, and how many terms that fits."""
    prompts = _numbered(samples, "prompt")
    # A prompt of one boot alone cannot be told from noise, so all such prompts share a term.
    is_shared = pd.Series(boots).groupby(prompts).transform("nunique").to_numpy() > 1
    prompts = pd.factorize(np.where(is_shared, prompts, -1))[0]
    design = sparse.hstack([_indicators(boots), _indicators(prompts)])
    fitted = design @ lsqr(design, logs, atol=1e-12, btol=1e-12)[0]
    # Each set of boots that prompts link together has one term too many.
    linked_sets, _ = connected_components(design.T @ design, directed=False)
    return logs - fitted, design.shape[1] - linked_sets


def estimate(samples: pd.DataFrame) -> float | None:
    """The standard deviation of a request's log value. None if no boot has requests to compare.

    The optional column `prompt` names what was asked, since a prompt that is slow in every boot
    is not noise. The optional column `workload` pools several workloads.
    """
    if samples.empty:
        return None
    boots = _numbered(samples, "arm", "boot")
    logs = pd.Series(np.log(samples["value"].to_numpy(float)))
    residuals, terms = (logs - logs.groupby(boots).transform("mean")).to_numpy(), boots.max() + 1
    if "prompt" in samples:
        residuals, terms = _without_prompts(samples, boots, residuals)
    dof = len(samples) - terms
    return float(np.sqrt((residuals**2).sum() / dof)) if dof > 0 else None


def standard_error_of_boot_mean(samples: pd.DataFrame, borrowed: float | None = None) -> float:
    """What request noise alone leaves in it. `borrowed` serves samples that show no such noise."""
    # A boot's mean is over all of its rows, whatever their workloads.
    samples = samples.drop(columns="workload", errors="ignore")
    own = estimate(samples)
    noise = borrowed if own is None else own
    if not noise:
        return 0.0
    requests = np.bincount(_numbered(samples, "arm", "boot"))
    return noise * float(np.sqrt((1 / requests).mean()))
