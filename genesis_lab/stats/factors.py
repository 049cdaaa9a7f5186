"""Estimates what each factor does, alone and in pairs, from arms that mix them."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from genesis_lab.stats import request_noise
from genesis_lab.stats.regression import ALPHA, MARGIN, LogLinearFit, boot_means, verdict

SHARE = "share"
INTERACTION = "interaction"
REMOVAL = "removal"
BUNDLE = "bundle"
COLUMNS = ["kind", "factors", "ratio", "low", "high", "verdict"]
# A screen has the boots to try the pairs of this many factors, and still measure its noise.
SCREENED_FACTORS = 4
MIN_DOF = 4
Pair = tuple[int, int]


class _Contrast(NamedTuple):
    """An effect to estimate, as weights on the terms of the regression."""

    kind: str
    factors: tuple[str, ...]
    weights: np.ndarray


def _contrasts(names: Sequence[str], pairs: Sequence[Pair]) -> list[_Contrast]:
    """Returns the effects of a regression with one term per factor, then one per pair."""
    identity = np.eye(len(names) + len(pairs))
    factor_terms = identity[: len(names)]
    pair_terms = dict(zip(pairs, identity[len(names) :], strict=True))
    contrasts = [_Contrast(SHARE, (name,), factor_terms[i]) for i, name in enumerate(names)]
    for (i, j), term in pair_terms.items():
        contrasts.append(_Contrast(INTERACTION, (names[i], names[j]), term))
    contrasts.append(_Contrast(BUNDLE, tuple(names), factor_terms.sum(axis=0)))
    for i, name in enumerate(names):
        interactions = [term for pair, term in pair_terms.items() if i in pair]
        if interactions:
            contrasts.append(_Contrast(REMOVAL, (name,), -factor_terms[i] - sum(interactions) / 2))
    return contrasts


def _fit_effects(
    boots: pd.DataFrame,
    coded_levels: np.ndarray,
    names: Sequence[str],
    pairs: Sequence[Pair],
    alpha: float,
    min_noise: float,
) -> tuple[pd.DataFrame, int]:
    """Returns the table of effects with these pairs, and the fit's residual degrees of freedom.

    With the levels coded as -1/2 and +1/2, a factor's own term is its Shapley value.
    """
    products = [coded_levels[:, i] * coded_levels[:, j] for i, j in pairs]
    fitted = LogLinearFit.fit(boots, np.column_stack([coded_levels, *products]), min_noise)
    contrasts = _contrasts(names, pairs)
    ratios = fitted.ratios(np.array([contrast.weights for contrast in contrasts]), alpha)
    rows = [
        (contrast.kind, contrast.factors, ratio, low, high, verdict(low, high, MARGIN))
        for contrast, (ratio, low, high) in zip(contrasts, ratios, strict=True)
    ]
    # Removing a factor that is in no pair just undoes its share.
    paired = {i for pair in pairs for i in pair}
    for i, name in enumerate(names):
        if i not in paired:
            ratio, high, low = 1 / ratios[i]
            rows.append((REMOVAL, (name,), ratio, low, high, verdict(low, high, MARGIN)))
    return pd.DataFrame(rows, columns=COLUMNS), fitted.dof


def factor_effects(
    samples: pd.DataFrame,
    mixes: Mapping[str, Collection[str]],
    names: Sequence[str],
    pairs: Literal["none", "all", "screened"],
    alpha: float = ALPHA,
    borrowed_noise: float | None = None,
) -> pd.DataFrame:
    """Returns each factor's share and removal, the bundle's gain, and the pairs' interactions.

    `samples` and `borrowed_noise` are as in `effects`. `mixes` gives the factors that are on in
    each arm.

    A share is a factor's gain averaged over the orders of adding them all, so the shares multiply
    to the bundle's. An interaction is what two give beyond the product of their own gains.
    A removal is from the whole bundle. "screened" tries pairs only of factors that stand out.
    """
    boots = boot_means(samples)
    min_noise = request_noise.standard_error_of_boot_mean(samples, borrowed_noise)
    levels = {arm: [0.5 if name in mix else -0.5 for name in names] for arm, mix in mixes.items()}
    coded_levels = np.array([levels[arm] for arm in boots["arm"]])
    all_pairs = list(itertools.combinations(range(len(names)), 2))
    first_pairs = all_pairs if pairs == "all" else []
    table, _ = _fit_effects(boots, coded_levels, names, first_pairs, alpha, min_noise)
    if pairs != "screened":
        return table
    shares = table[: len(names)]
    significant = shares[shares["verdict"].isin(["higher", "lower"])]
    largest = list(np.log(significant["ratio"]).abs().nlargest(SCREENED_FACTORS).index)
    while len(largest) > 1:
        screened_pairs = list(itertools.combinations(sorted(largest), 2))
        table_with_pairs, dof = _fit_effects(
            boots, coded_levels, names, screened_pairs, alpha, min_noise
        )
        if dof >= MIN_DOF:
            return table_with_pairs
        largest.pop()
    return table
