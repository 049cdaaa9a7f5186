"""Ratios between arms, with the boot as the unit of evidence."""

import numpy as np
import pandas as pd
from scipy import stats

from genesis_lab.errors import InputError, unknown

COLUMNS = ["arm", "ratio", "low", "high", "verdict"]


def _boot_means(samples: pd.DataFrame) -> pd.DataFrame:
    """One mean log value a boot. Requests within a boot share its luck, so they count as one."""
    keys = ["arm", "boot", *(["round"] if "round" in samples else [])]
    for column in (*keys, "value"):
        if column not in samples:
            raise InputError(f"samples has no column {column!r}.")
        if samples[column].isna().any():
            raise InputError(f"the column {column!r} has missing values.")
    values = pd.to_numeric(samples["value"], errors="coerce").to_numpy(float)
    if not (np.isfinite(values) & (values > 0)).all():
        raise InputError("every value must be a positive number.")
    logs = samples[keys].assign(log=np.log(values))
    boots = logs.groupby(keys, sort=False, observed=True, as_index=False)["log"].mean()
    if boots.duplicated(["arm", "boot"]).any():
        raise InputError("a boot appears in more than one round.")
    return boots


def _verdict(low: float, high: float, margin: float) -> str:
    if 1 / (1 + margin) <= low and high <= 1 + margin:
        return "equivalent"
    return "higher" if low > 1 else "lower" if high < 1 else "undecided"


def effects(
    samples: pd.DataFrame, baseline: str, *, margin: float = 0.02, alpha: float = 0.05
) -> pd.DataFrame:
    """Each other arm's ratio to `baseline`, with intervals that all hold at 1 - `alpha`.

    `samples` has the columns `arm`, `boot` and a positive `value`; an optional `round` pairs
    boots. The model is log value = arm + round + noise, fitted by least squares to boot means,
    with one noise level for all arms and Šidák's correction.

    The verdict is `equivalent` when the interval lies within `margin` of 1, else `higher` or
    `lower` when it excludes 1, else `undecided`. With one boot there is no interval.
    """
    if not (0 < alpha < 1 and margin >= 0):
        raise InputError("alpha must lie between 0 and 1, and margin must not be negative.")
    boots = _boot_means(samples)
    counts = boots["arm"].value_counts()
    if baseline not in set(boots["arm"]):
        raise unknown("baseline arm", str(baseline), map(str, boots["arm"].unique()))
    others = [arm for arm in boots["arm"].unique() if arm != baseline]
    if not others:
        return pd.DataFrame(columns=COLUMNS)

    blocks = pd.get_dummies(boots["round"]) if "round" in boots else np.ones((len(boots), 1))
    design = np.column_stack([*(boots["arm"] == arm for arm in others), blocks]).astype(float)
    inverse = np.linalg.pinv(design, rcond=1e-10)
    fitted = inverse @ boots["log"].to_numpy()
    # An arm that no chain of shared rounds links to the baseline cannot be told from drift.
    identified = np.isclose(np.einsum("ij,ji->i", inverse, design), 1)
    freedom = len(boots) - np.linalg.matrix_rank(design)
    noise = critical = np.nan
    if freedom > 0:
        noise = np.sqrt(((boots["log"] - design @ fitted) ** 2).sum() / freedom)
        critical = stats.t.ppf((1 + (1 - alpha) ** (1 / len(others))) / 2, freedom)

    rows = []
    for i, arm in enumerate(others):
        centre = fitted[i] if identified[i] else np.nan
        repeated = min(counts[arm], counts[baseline]) > 1
        reach = critical * noise * np.linalg.norm(inverse[i]) if repeated else np.nan
        ratio, low, high = np.exp([centre, centre - reach, centre + reach])
        rows.append((arm, ratio, low, high, _verdict(low, high, margin)))
    return pd.DataFrame(rows, columns=COLUMNS)
