"""Ratios between arms, with the boot as the unit of evidence."""

import numpy as np
import pandas as pd

from genesis_lab.errors import InputError, unknown
from genesis_lab.stats import request_noise
from genesis_lab.stats.regression import ALPHA, MARGIN, LogLinearFit, boot_means, verdict

COLUMNS = ["arm", "ratio", "low", "high", "verdict"]


def effects(
    samples: pd.DataFrame,
    baseline: str,
    *,
    margin: float = MARGIN,
    alpha: float = ALPHA,
    borrowed_noise: float | None = None,
) -> pd.DataFrame:
    """Returns each other arm's ratio to `baseline`, with simultaneous 1 - `alpha` intervals.

    `samples` has the columns `arm`, `boot` and a positive `value`; an optional `round` pairs
    boots. The model is log value = arm + round + noise, fitted by least squares to boot means,
    with one noise level for all arms and Šidák's correction.

    That noise is never less than the spread of a boot's requests leaves in their mean. An optional
    column `prompt` keeps the prompts' own speeds out of that spread. With one request per boot,
    `borrowed_noise` stands in for it: the standard deviation of a request's log value elsewhere.

    The verdict is `equivalent` when the interval lies within `margin` of 1, else `higher` or
    `lower` when it excludes 1, else `undecided`. With one boot there is no interval.
    """
    if not (0 < alpha < 1 and margin >= 0):
        raise InputError("alpha must lie between 0 and 1, and margin must not be negative.")
    if borrowed_noise is not None and not 0 <= borrowed_noise < np.inf:
        raise InputError("borrowed_noise must be a number that is not negative.")
    boots = boot_means(samples)
    boots_per_arm = boots["arm"].value_counts()
    if baseline not in set(boots["arm"]):
        raise unknown("baseline arm", str(baseline), map(str, boots["arm"].unique()))
    other_arms = [arm for arm in boots["arm"].unique() if arm != baseline]
    if not other_arms:
        return pd.DataFrame(columns=COLUMNS)

    design = np.column_stack([boots["arm"] == arm for arm in other_arms])
    min_noise = request_noise.standard_error_of_boot_mean(samples, borrowed_noise)
    fitted = LogLinearFit.fit(boots, design, min_noise)
    ratios = fitted.ratios(np.eye(len(other_arms)), alpha)
    rows = []
    for arm, (ratio, low, high) in zip(other_arms, ratios, strict=True):
        if min(boots_per_arm[arm], boots_per_arm[baseline]) < 2:
            low = high = np.nan
        rows.append((arm, ratio, low, high, verdict(low, high, margin)))
    return pd.DataFrame(rows, columns=COLUMNS)
