"""Words and cells for accepted drafts, by their source and by their position."""

import numpy as np
import pandas as pd

from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.experiment import AblationRun

# Further positions are shown in groups, each twice as long as the one before.
SINGLE_POSITIONS = 8


def has_both_sources(shares: pd.Series) -> bool:
    """Whether these shares from the context say more than the method of speculation does."""
    return bool((shares > 0).any() and (shares < 1).any())


def source_sentences(run: AblationRun, arm: str) -> list[str]:
    rows = decisions.metrics(run).reset_index()
    shares = rows[rows["arm"] == arm].set_index("workload")["context_share"].dropna()
    if not has_both_sources(shares):
        return []
    by_workload = "; ".join(f"{workload} {share:.0%}" for workload, share in shares.items())
    return [f"Accepted drafts that came from the context, and not the drafter: {by_workload}."]


def by_position_text(rates: np.ndarray) -> str:
    """Returns each early position's rate, and the mean rate of each group of later ones."""
    rates = rates[pd.notna(rates)]
    parts = [" ".join(f"{rate:.2f}" for rate in rates[:SINGLE_POSITIONS])]
    start = SINGLE_POSITIONS
    while start < len(rates):
        end = min(2 * start, len(rates))
        positions = f"{start + 1}-{end}" if end > start + 1 else str(end)
        parts.append(f"{positions}: {rates[start:end].mean():.2f}")
        start = end
    return "; ".join(parts)
