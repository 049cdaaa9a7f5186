"""Detects an output that ends in a repetition loop."""

from collections.abc import Sequence

MAX_PERIOD = 64
MIN_REPEATS = 4
MIN_LOOP_TOKENS = 48


def ends_in_a_loop(tokens: Sequence[int]) -> bool:
    """Returns whether the tokens end in a long enough repetition of one short sequence."""
    for period in range(1, MAX_PERIOD + 1):
        span = max(MIN_REPEATS * period, MIN_LOOP_TOKENS)
        if span <= len(tokens) and tokens[-span:-period] == tokens[-span + period :]:
            return True
    return False
