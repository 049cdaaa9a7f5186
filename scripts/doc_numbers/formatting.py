"""How the docs write numbers."""

from collections.abc import Callable, Iterable


def significant(value: float, digits: int = 2) -> str:
    """Returns the value to that many significant digits, but never coarser than a whole number."""
    decimals = max(digits - len(str(int(value))), 0)
    return f"{value:,.{decimals}f}"


def scientific(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-")


def in_thousands(tokens: int) -> str:
    """Returns a length such as "131K", or the number itself if it is under 1,000."""
    return f"{tokens // 1000}K" if tokens >= 1000 else str(tokens)


def min_to_max(values: Iterable[float], write: Callable[[float], str] = "{:.2f}".format) -> str:
    ordered = sorted(values)
    return f"{write(ordered[0])} to {write(ordered[-1])}"


def with_interval(ratio: float, low: float, high: float) -> str:
    return f"{ratio:.2f} ({low:.2f} to {high:.2f})"
