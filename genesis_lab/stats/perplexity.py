"""Perplexities from blocks of scored tokens, and the paired interval on their ratio."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from genesis_lab.stats.regression import ALPHA

# For each block: its tokens, and their summed negative log-probability.
Blocks = Sequence[Sequence[float]]


def perplexity(blocks: Blocks) -> float:
    tokens, nats = np.sum(blocks, axis=0)
    return math.exp(nats / tokens)


def increase(blocks: Blocks, other: Blocks) -> tuple[float, float, float]:
    """How much higher the first perplexity is, as a share, and the ends of its interval.

    Both are of the same text, so what makes a block hard cancels. One block has no interval.
    """
    tokens, nats = np.transpose(blocks)
    differences = nats - np.transpose(other)[1]
    mean, count = differences.sum() / tokens.sum(), len(tokens)
    if count < 2:
        return math.expm1(mean), math.nan, math.nan
    # The standard error of a ratio of sums, since a passage's last block is shorter.
    error = np.std(differences - mean * tokens, ddof=1) * math.sqrt(count) / tokens.sum()
    reach = stats.t.ppf(1 - ALPHA / 2, count - 1) * error
    return math.expm1(mean), math.expm1(mean - reach), math.expm1(mean + reach)
