"""What each factor does, alone and in pairs, from arms that mix them."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from genesis_lab.stats import request_noise
from genesis_lab.stats.regression import ALPHA, MARGIN, LogLinearFit, boot_means, verdict

SHARE, INTERACTION, REMOVAL, BUNDLE = "share", "interaction", "removal", "bundle"
COLUMNS = ["kind", "factors", "ratio", "low", "high", "verdict"]
# A screen has the boots to try the pairs of this many factors, and still measure its noise.
SCREENED_FACTORS, MIN_DOF = 4, 4
Pair = tuple[int, int]


def _estimated(
    boots: pd.DataFrame,
    on: Any,
    names: Sequence[str],
    pairs: Sequence[Pair],
    alpha: float,
    least_noise: float,
) -> tuple[pd.DataFrame, int]:
    """With factors coded as a half either way, a factor's own term is its Shapley value."""
    count, unit = len(names), np.eye(len(names) + len(pairs))
    terms = np.column_stack([on, *(on[:, i] * on[:, j] for i, j in pairs)])
    fitted = LogLinearFit.of(boots, terms, least_noise)
    rows = [(SHARE, (name,), unit[i]) for i, name in enumerate(names)]
    rows += [(INTERACTION, (names[i], names[j]), unit[count + n]) for n, (i, j) in enumerate(pairs)]  # type: ignore[misc]
    rows.append((BUNDLE, tuple(names), unit[:count].sum(axis=0)))  # type: ignore[arg-type]
    for i, name in enumerate(names):
        if own := [unit[count + n] for n, pair in enumerate(pairs) if i in pair]:
            rows.append((REMOVAL, (name,), -unit[i] - sum(own) / 2))
    ratios = fitted.ratios(np.array([row[2] for row in rows]), alpha)
    found = [
        (*row[:2], *r, verdict(r[1], r[2], MARGIN)) for row, r in zip(rows, ratios, strict=True)
    ]
    # In no pair, removing a factor just undoes its share.
    paired = {i for pair in pairs for i in pair}
    for i, name in enumerate(names):
        if i not in paired:
            ratio, high, low = 1 / ratios[i]
            found.append((REMOVAL, (name,), ratio, low, high, verdict(low, high, MARGIN)))
    return pd.DataFrame(found, columns=COLUMNS), fitted.dof


def factor_effects(
    samples: pd.DataFrame,
    mixes: Mapping[str, Collection[str]],
    names: Sequence[str],
    pairs: Literal["none", "all", "screened"],
    alpha: float = ALPHA,
    borrowed_noise: float | None = None,
) -> pd.DataFrame:
    """From the samples and `borrowed_noise` of `effects`, and the factors that each arm has on.

    A share is a factor's gain averaged over the orders of adding them all, so the shares multiply
    to the bundle's. An interaction is what two give beyond the product of their own gains.
    A removal is from the whole bundle. "screened" tries pairs only of factors that stand out.
    """
    boots = boot_means(samples)
    least_noise = request_noise.standard_error_of_boot_mean(samples, borrowed_noise)
    levels = {arm: [(name in mix) - 0.5 for name in names] for arm, mix in mixes.items()}
    on = np.array([levels[arm] for arm in boots["arm"]])
    every = list(itertools.combinations(range(len(names)), 2))
    found, _ = _estimated(boots, on, names, every if pairs == "all" else [], alpha, least_noise)
    if pairs != "screened":
        return found
    shares = found[: len(names)]
    stand_out = shares[shares["verdict"].isin(["higher", "lower"])]
    largest = list(np.log(stand_out["ratio"]).abs().nlargest(SCREENED_FACTORS).index)
    while len(largest) > 1:
        tried = list(itertools.combinations(sorted(largest), 2))
        richer, dof = _estimated(boots, on, names, tried, alpha, least_noise)
        if dof >= MIN_DOF:
            return richer
        largest.pop()
    return found
