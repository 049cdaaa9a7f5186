"""What the command line and release notes say of one run, whichever study it is of."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

NUMBER_COLUMNS = ["subject", "measure", "value", "unit", "ratio", "low", "high", "verdict"]


@dataclass(frozen=True)
class Summary:
    question: str
    headline: str
    sentences: list[str]
    # Where it was measured, and what was not real about it.
    method: str
    # With the first few of NUMBER_COLUMNS, or all.
    numbers: pd.DataFrame
    draw: Callable[[], Figure | None]
