"""Whether an arm lies further from the uncompressed model than stock does with the same cache.

A token's regret is how far the uncompressed model ranks it below its best one, in nats. In each
place of an answer, the arm's token and stock's choice both have one. A right arm and stock are
two draws of the same noise, so the differences between their regrets sum to about zero.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

STANDARD_ERRORS = 3
# Two right kernels differ a little: by a share of what the cache costs, or else by rounding.
SHARE_OF_STOCKS_DISTANCE, ROUNDING_NATS = 0.1, 0.003
# What a lossy patch may cost, in nats a token, before that counts as a fault.
LOSSY_PATCH_NATS = 0.1
# A difference counts as noise up to twice stock's largest regret, and at least up to this.
# With more, the few gross errors of a short answer would pass for its noise. With less, one token
# at the largest regret, 4 nats, would fail an arm, and rounding in a lossy cache can give one.
LEAST_OUTLIER_NATS = 4 / STANDARD_ERRORS


@dataclass(frozen=True)
class Distance:
    """Mean regrets, in nats a token."""

    own: float
    stock: float
    # The most that `own` may be.
    limit: float

    @property
    def is_too_far(self) -> bool:
        return self.own > self.limit


def distance(
    regrets: Iterable[tuple[Hashable, float, float]], tokens: int, has_lossy_patch: bool = False
) -> Distance:
    """From (place, the arm's regret, stock's) for each of `tokens` at which either is above zero.

    Rounds repeat their prompts, and often their answers. So the tokens that share a place, which
    is a prompt and a position, count as one draw of the noise.
    """
    own_sum = stock_sum = 0.0
    outlier = LEAST_OUTLIER_NATS
    differences = defaultdict(list)
    for place, own, stock in regrets:
        own_sum += own
        stock_sum += stock
        outlier = max(outlier, 2 * stock)
        differences[place].append(own - stock)
    draws = (min(abs(sum(each)), outlier * len(each)) for each in differences.values())
    noise = math.sqrt(sum(draw**2 for draw in draws))
    allowance = max(SHARE_OF_STOCKS_DISTANCE * stock_sum, ROUNDING_NATS * tokens)
    allowance += LOSSY_PATCH_NATS * tokens * has_lossy_patch
    limit = stock_sum + allowance + STANDARD_ERRORS * noise
    return Distance(own_sum / tokens, stock_sum / tokens, limit / tokens)
