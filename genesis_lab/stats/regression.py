"""log value = terms + round + noise, fitted to one mean a boot."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from genesis_lab.errors import InputError

ALPHA, MARGIN, POWER = 0.05, 0.02, 0.8


def boot_means(samples: pd.DataFrame) -> pd.DataFrame:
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


def verdict(low: float, high: float, margin: float) -> str:
    if 1 / (1 + margin) <= low and high <= 1 + margin:
        return "equivalent"
    return "higher" if low > 1 else "lower" if high < 1 else "undecided"


def critical_t(alpha: float, comparisons: int, dof: int) -> float:
    """Two-sided, with Šidák's correction."""
    return float(stats.t.ppf((1 + (1 - alpha) ** (1 / comparisons)) / 2, dof))


@dataclass(frozen=True)
class LogLinearFit:
    terms: Any
    inverse: Any
    estimates: Any
    noise: float
    dof: int

    @classmethod
    def of(cls, boots: pd.DataFrame, terms: Any, least_noise: float = 0) -> "LogLinearFit":
        """`terms` has a row a boot. Taking each round's mean away fits the rounds.

        A few boots may agree by chance, so the noise is taken to be at least `least_noise`.
        """
        rounds = pd.factorize(boots["round"])[0] if "round" in boots else np.zeros(len(boots), int)
        both = pd.DataFrame(np.column_stack([terms, boots["log"]]).astype(float))
        centred = (both - both.groupby(rounds).transform("mean")).to_numpy()
        within, logs = centred[:, :-1], centred[:, -1]
        inverse = np.linalg.pinv(within, rcond=1e-10)
        estimates = inverse @ logs
        dof = len(boots) - len(set(rounds)) - round(np.einsum("ij,ji->", inverse, within))
        squares = ((logs - within @ estimates) ** 2).sum()
        noise = max(np.sqrt(squares / dof), least_noise) if dof > 0 else np.nan
        return cls(within, inverse, estimates, noise, dof)

    def ratios(self, contrasts: Any, alpha: float) -> Any:
        """For each row of weights on the terms: ratio, low and high. They all hold at once."""
        weights = contrasts @ self.inverse
        # What the design cannot tell from drift, or from another term, has no estimate.
        identified = np.isclose(weights @ self.terms, contrasts, atol=1e-6).all(axis=1)
        centre = np.where(identified, contrasts @ self.estimates, np.nan)
        spread = self.noise * np.linalg.norm(weights, axis=1)
        reach = spread * critical_t(alpha, len(contrasts), max(self.dof, 1))
        return np.exp(np.column_stack([centre, centre - reach, centre + reach]))
