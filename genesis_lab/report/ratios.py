"""A ratio and its interval as text."""

import math


def rounded(ratio: float, low: float, high: float) -> tuple[str, str, str]:
    """Returns the ratio and its bounds as text, all with the same number of decimals.

    Equal bounds would claim certainty, so they get one more decimal, and are then moved apart.
    """
    decimals = 2

    def format_number(number: float) -> str:
        return f"{number:.{decimals}f}"

    if math.isfinite(low) and format_number(low) == format_number(high):
        decimals += 1
    if math.isfinite(low) and format_number(low) == format_number(high):
        low, high = low - 10**-decimals, high + 10**-decimals
    return format_number(ratio), format_number(low), format_number(high)


def with_interval(ratio: float, low: float, high: float) -> str:
    """Returns text such as "1.14x (1.10 to 1.18)"."""
    ratio_text, low_text, high_text = rounded(ratio, low, high)
    return f"{ratio_text}x ({low_text} to {high_text})"
