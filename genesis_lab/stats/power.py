"""Statistical power: the smallest effect that a run can detect, and the cost of early looks."""

import math

from scipy import stats

from genesis_lab.stats.regression import ALPHA, POWER, critical_t

# The number of rounds after which a run may first stop early.
FIRST_LOOK = 3


def min_detectable_effect(
    standard_error: float, comparisons: int, dof: int, alpha: float
) -> float | None:
    """Returns the gain that is detected four times in five, given a log ratio's standard error."""
    if dof < 1 or comparisons < 1:
        return None
    return math.expm1(
        standard_error * (critical_t(alpha, comparisons, dof) + stats.t.ppf(POWER, dof))
    )


def alpha_at_look(rounds_done: int, rounds: int) -> float:
    """Returns the alpha to spend at this look, in a run that may stop early.

    Half of the total is kept for the last round, and each earlier look spends half of the rest.
    """
    if rounds_done >= rounds:
        return ALPHA / 2
    return ALPHA / 4 / 2.0 ** max(rounds_done - FIRST_LOOK, 0)
