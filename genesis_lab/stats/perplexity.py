"""Perplexities from blocks of scored tokens, and the paired interval on their ratio."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from genesis_lab.stats.regression import ALPHA

# For each block: its tokens, and their summed negative log-probability.
Blocks = Sequence[Sequence[float]]


def perplexity(blocks: Blocks) -> float:
    """Returns the perplexity of all the blocks together."""
    tokens, nats = np.sum(blocks, axis=0)
    return math.exp(nats / tokens)


def perplexity_increase(blocks: Blocks, baseline: Blocks) -> tuple[float, float, float]:
    """Returns the relative increase in perplexity over `baseline`, and its interval's two ends.

    Both score the same text, so what makes a block hard cancels. One block has no interval.
    """
    tokens, nats = np.transpose(blocks)
    differences = nats - np.transpose(baseline)[1]
    mean = differences.sum() / tokens.sum()
    num_blocks = len(tokens)
    if num_blocks < 2:
        return math.expm1(mean), math.nan, math.nan
    # The standard error of a ratio of sums, since a passage's last block is shorter.
    standard_error = (
        np.std(differences - mean * tokens, ddof=1) * math.sqrt(num_blocks) / tokens.sum()
    )
    half_width = stats.t.ppf(1 - ALPHA / 2, num_blocks - 1) * standard_error
    return math.expm1(mean), math.expm1(mean - half_width), math.expm1(mean + half_width)
