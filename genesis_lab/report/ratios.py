"""A ratio and its interval as text."""

import math


def rounded(ratio: float, low: float, high: float) -> tuple[str, str, str]:
    """Equal ends would claim certainty, so they get one more decimal, and are then moved apart."""
    decimals = 2

    def text(number: float) -> str:
        return f"{number:.{decimals}f}"

    if math.isfinite(low) and text(low) == text(high):
        decimals += 1
    if math.isfinite(low) and text(low) == text(high):
        low, high = low - 10**-decimals, high + 10**-decimals
    return text(ratio), text(low), text(high)


def with_interval(ratio: float, low: float, high: float) -> str:
    ratio_text, low_text, high_text = rounded(ratio, low, high)
    return f"{ratio_text}x ({low_text} to {high_text})"
