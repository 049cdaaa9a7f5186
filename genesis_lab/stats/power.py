"""What a sweep can find, and what looking at it early costs."""

import math

from scipy import stats

from genesis_lab.stats.regression import ALPHA, POWER, critical_t

FIRST_LOOK = 3


def smallest_effect(error: float, comparisons: int, dof: int, alpha: float) -> float | None:
    """The gain that is found four times in five, given the standard error of a log ratio."""
    if dof < 1 or comparisons < 1:
        return None
    return math.expm1(error * (critical_t(alpha, comparisons, dof) + stats.t.ppf(POWER, dof)))


def alpha_at(done: int, rounds: int) -> float:
    """For a sweep that may stop early. Half is kept for its end, and each look halves the rest."""
    return ALPHA / 2 if done >= rounds else ALPHA / 4 / 2.0 ** max(done - FIRST_LOOK, 0)
