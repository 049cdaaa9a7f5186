"""Fits log value = terms + round + noise to one mean per boot."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from genesis_lab.errors import InputError

ALPHA = 0.05
MARGIN = 0.02
POWER = 0.8


def boot_means(samples: pd.DataFrame) -> pd.DataFrame:
    """Returns one mean log value per boot.

    Requests within a boot share its luck, so they count as one sample.
    """
    keys = ["arm", "boot", "round"] if "round" in samples else ["arm", "boot"]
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
    """Returns `equivalent`, `higher`, `lower` or `undecided` for the interval of a ratio."""
    if 1 / (1 + margin) <= low and high <= 1 + margin:
        return "equivalent"
    if low > 1:
        return "higher"
    if high < 1:
        return "lower"
    return "undecided"


def critical_t(alpha: float, comparisons: int, dof: int) -> float:
    """Returns the two-sided critical value of Student's t, with Šidák's correction."""
    return float(stats.t.ppf((1 + (1 - alpha) ** (1 / comparisons)) / 2, dof))


@dataclass(frozen=True)
class LogLinearFit:
    """A least-squares fit. `noise` is the standard deviation of a boot's mean log value."""

    # Centred within each round.
    design: np.ndarray
    pseudo_inverse: np.ndarray
    coefficients: np.ndarray
    noise: float
    dof: int

    @classmethod
    def fit(cls, boots: pd.DataFrame, design: np.ndarray, min_noise: float = 0) -> "LogLinearFit":
        """Fits the boot means to a design matrix with one row per boot.

        Subtracting each round's mean fits the rounds. A few boots may agree by chance, so the noise
        is taken to be at least `min_noise`.
        """
        rounds = pd.factorize(boots["round"])[0] if "round" in boots else np.zeros(len(boots), int)
        table = pd.DataFrame(np.column_stack([design, boots["log"]]).astype(float))
        centred = (table - table.groupby(rounds).transform("mean")).to_numpy()
        centred_design = centred[:, :-1]
        centred_logs = centred[:, -1]
        pseudo_inverse = np.linalg.pinv(centred_design, rcond=1e-10)
        coefficients = pseudo_inverse @ centred_logs
        rank = round(np.einsum("ij,ji->", pseudo_inverse, centred_design))
        dof = len(boots) - len(set(rounds)) - rank
        sum_of_squares = ((centred_logs - centred_design @ coefficients) ** 2).sum()
        noise = max(np.sqrt(sum_of_squares / dof), min_noise) if dof > 0 else np.nan
        return cls(centred_design, pseudo_inverse, coefficients, noise, dof)

    def ratios(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        """Returns a row of ratio, low and high per contrast. The intervals all hold at once."""
        weights = contrasts @ self.pseudo_inverse
        # What the design cannot tell from drift, or from another term, has no estimate.
        is_estimable = np.isclose(weights @ self.design, contrasts, atol=1e-6).all(axis=1)
        estimate = np.where(is_estimable, contrasts @ self.coefficients, np.nan)
        standard_error = self.noise * np.linalg.norm(weights, axis=1)
        half_width = standard_error * critical_t(alpha, len(contrasts), max(self.dof, 1))
        log_ratios = [estimate, estimate - half_width, estimate + half_width]
        return np.column_stack([np.exp(column) for column in log_ratios])
