"""Tests whether an arm is further from the uncompressed model than stock is with the same cache.

A token's regret is how far the uncompressed model ranks it below its best one, in nats. At each
position of an answer, the arm's token and stock's choice both have one. A correct arm and stock are
two draws of the same noise, so the differences between their regrets sum to about zero.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

STANDARD_ERRORS = 3
# Two correct kernels differ a little: by a fraction of what the cache costs, or else by rounding.
STOCK_DISTANCE_FRACTION = 0.1
ROUNDING_NATS = 0.003
# What a lossy patch may cost, in nats per token, before that counts as a fault.
LOSSY_PATCH_NATS = 0.1
# Ours in `fast` may cost 0.5% of perplexity between them. Their regret is close to their KL
# divergence, which is that cost in nats (data/int8-layers.json).
FAST_PRESET_NATS = 0.005
# A difference counts as noise up to twice stock's largest regret, and at least up to this.
# With more, the few gross errors of a short answer would pass for its noise. With less, one token
# at the largest regret, 4 nats, would fail an arm, and rounding in a lossy cache can give one.
MIN_OUTLIER_NATS = 4 / STANDARD_ERRORS


@dataclass(frozen=True)
class Distance:
    """The arm's mean regret and stock's, in nats per token."""

    arm: float
    stock: float
    # The largest mean regret that the arm may have.
    limit: float

    @property
    def is_too_far(self) -> bool:
        return self.arm > self.limit


def distance(
    regrets: Iterable[tuple[Hashable, float, float]], tokens: int, patch_nats: float = 0.0
) -> Distance:
    """Returns the arm's and stock's mean regrets over `tokens`, and the limit for the arm's.

    `regrets` has (position, the arm's regret, stock's) for each token at which either is above
    zero. A position names a prompt and an index in its answer. Rounds repeat their prompts, and
    often their answers, so the tokens that share a position count as one draw of the noise.
    `patch_nats` is what the arm's lossy patches may cost per token.
    """
    arm_sum = stock_sum = 0.0
    outlier_nats = MIN_OUTLIER_NATS
    differences = defaultdict(list)
    for position, arm_regret, stock_regret in regrets:
        arm_sum += arm_regret
        stock_sum += stock_regret
        outlier_nats = max(outlier_nats, 2 * stock_regret)
        differences[position].append(arm_regret - stock_regret)
    draws = (
        min(abs(sum(repeats)), outlier_nats * len(repeats)) for repeats in differences.values()
    )
    standard_error = math.sqrt(sum(draw**2 for draw in draws))
    allowance = max(STOCK_DISTANCE_FRACTION * stock_sum, ROUNDING_NATS * tokens)
    allowance += patch_nats * tokens
    limit = stock_sum + allowance + STANDARD_ERRORS * standard_error
    return Distance(arm_sum / tokens, stock_sum / tokens, limit / tokens)
