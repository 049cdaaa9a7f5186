"""Tells an answer that ends in a repetition loop."""

from collections.abc import Sequence

LONGEST_PERIOD, MIN_TURNS, MIN_TOKENS = 64, 4, 48


def ends_in_a_loop(tokens: Sequence[int]) -> bool:
    for period in range(1, LONGEST_PERIOD + 1):
        span = max(MIN_TURNS * period, MIN_TOKENS)
        if span <= len(tokens) and tokens[-span:-period] == tokens[-span + period :]:
            return True
    return False
