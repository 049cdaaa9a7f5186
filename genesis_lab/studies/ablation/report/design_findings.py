"""What a design found about its factors, and whom a blame found, in sentences."""

from typing import Any

import numpy as np
import pandas as pd

from genesis_lab.report.provenance import join_with_and
from genesis_lab.report.ratios import with_interval
from genesis_lab.runs.servers.arms import STOCK
from genesis_lab.stats.factors import BUNDLE, INTERACTION, REMOVAL, SHARE
from genesis_lab.studies.ablation import decisions, factors
from genesis_lab.studies.ablation.blame import WRONG, Bisection
from genesis_lab.studies.ablation.designs import ALL
from genesis_lab.studies.ablation.experiment import AblationRun

DECIDED = ["faster", "slower"]
MOST_FACTORS_NAMED = 4


def ratio_text(row: Any) -> str:
    """Formats a row that has `ratio`, `low` and `high`."""
    if pd.isna(row.low):
        return f"{row.ratio:.2f}x (no interval)"
    return with_interval(row.ratio, row.low, row.high)


def _decided_effects(run: AblationRun, kind: str) -> pd.DataFrame:
    """Returns the effects of that kind that stand out from the noise, the largest first."""
    rows = factors.effects(run)
    rows = rows[(rows["kind"] == kind) & rows["verdict"].isin(DECIDED)]
    return rows.sort_values("ratio", key=lambda ratios: -np.abs(np.log(ratios.astype(float))))


def screen_headline(run: AblationRun) -> str:
    count = len(run.experiment.factors)
    names = list(dict.fromkeys(name for (name,) in _decided_effects(run, SHARE)["factors"]))
    if not names:
        return f"None of {count} factors stands out from the noise"
    if len(names) > MOST_FACTORS_NAMED:
        names[MOST_FACTORS_NAMED:] = [f"{len(names) - MOST_FACTORS_NAMED} more"]
    headline = f"Of {count} factors, decode speed depends on {join_with_and(names)}"
    pairs = _decided_effects(run, INTERACTION)["factors"]
    return f"{headline}; {' and '.join(pairs.iloc[0])} interact" if len(pairs) else headline


def blame_headline(run: AblationRun) -> str:
    bisection = Bisection(run.experiment, run.trials)
    if not bisection.is_over:
        return f"No culprit yet, after {len(bisection.faults)} tries"
    if bisection.culprits is None:
        return "With all factors on, no fault was found"
    fault = "gives wrong output" if bisection.faults[ALL] == WRONG else "crashes"
    if not bisection.culprits:
        return f"The factors are not to blame: {STOCK} fails without them"
    return f"The smallest set that still {fault} is {' + '.join(bisection.culprits)}"


def _better_removed(run: AblationRun) -> list[tuple[str, Any]]:
    """Returns each factor without which the bundle is faster, with the row that shows it."""
    if run.experiment.design != "leave-one-out":
        rows = _decided_effects(run, REMOVAL)
        return [(r.factors[0], r) for r in rows[rows["verdict"] == "faster"].itertuples()]
    if run.experiment.baseline_arm != ALL:
        return []
    rows = decisions.verdicts(run).query("verdict == 'faster' and arm != @STOCK")
    return [(row.arm.removeprefix("without "), row) for row in rows.itertuples()]


def sentences(run: AblationRun) -> list[str]:
    if run.experiment.design == "blame":
        bisection = Bisection(run.experiment, run.trials)
        return [
            f"{arm} ({' + '.join(bisection.mixes[arm]) or 'no factor'}): {fault or 'no fault'}"
            for arm, fault in bisection.faults.items()
        ]
    rows = factors.effects(run)
    lines = []
    for row in rows[rows["kind"] == BUNDLE].dropna(subset="ratio").itertuples():
        shares = _decided_effects(run, SHARE).query("workload == @row.workload")
        parts = [f"{r.factors[0]} {ratio_text(r)}" for r in shares.itertuples()]
        split = f" The shares that stand out: {'; '.join(parts)}." if parts else ""
        lines.append(f"All factors together: {ratio_text(row)} on {row.workload}.{split}")
    for row in _decided_effects(run, INTERACTION).itertuples():
        lines.append(
            f"{' and '.join(row.factors)} interact on {row.workload}: together they give "
            f"{ratio_text(row)} what their own effects would."
        )
    for name, row in _better_removed(run):
        lines.append(
            f"{name} is better removed from the bundle: {ratio_text(row)} on {row.workload}."
        )
    return lines
