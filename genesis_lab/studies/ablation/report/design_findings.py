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


def interval(row: Any) -> str:
    if pd.isna(row.low):
        return f"{row.ratio:.2f}x (no interval)"
    return with_interval(row.ratio, row.low, row.high)


def _decided(run: AblationRun, kind: str) -> pd.DataFrame:
    """The largest first."""
    rows = factors.effects(run)
    rows = rows[(rows["kind"] == kind) & rows["verdict"].isin(DECIDED)]
    return rows.sort_values("ratio", key=lambda r: -np.abs(np.log(r.astype(float))))


def screen_headline(run: AblationRun) -> str:
    moving = list(dict.fromkeys(name for (name,) in _decided(run, SHARE)["factors"]))
    count, pairs = len(run.experiment.factors), _decided(run, INTERACTION)["factors"]
    if not moving:
        return f"None of {count} factors stands out from the noise"
    more = [f"{len(moving) - 4} more"] * (len(moving) > 4)
    together = f"; {' and '.join(pairs.iloc[0])} interact" if len(pairs) else ""
    return (
        f"Of {count} factors, decode speed depends on {join_with_and(moving[:4] + more)}{together}"
    )


def blame_headline(run: AblationRun) -> str:
    inquiry = Bisection(run.experiment, run.trials)
    if not inquiry.is_over:
        return f"No culprit yet, after {len(inquiry.faults)} tries"
    if inquiry.culprits is None:
        return "With all factors on, no fault was found"
    fault = "gives wrong output" if inquiry.faults[ALL] == WRONG else "crashes"
    if not inquiry.culprits:
        return f"The factors are not to blame: {STOCK} fails without them"
    return f"The smallest set that still {fault} is {' + '.join(inquiry.culprits)}"


def _better_removed(run: AblationRun) -> list[tuple[str, Any]]:
    if run.experiment.design != "leave-one-out":
        rows = _decided(run, REMOVAL)
        return [(r.factors[0], r) for r in rows[rows["verdict"] == "faster"].itertuples()]
    if run.experiment.baseline_arm != ALL:
        return []
    rows = decisions.verdicts(run).query("verdict == 'faster' and arm != @STOCK")
    return [(row.arm.removeprefix("without "), row) for row in rows.itertuples()]


def sentences(run: AblationRun) -> list[str]:
    if run.experiment.design == "blame":
        inquiry = Bisection(run.experiment, run.trials)
        return [
            f"{arm} ({' + '.join(inquiry.mixes[arm]) or 'no factor'}): {fault or 'no fault'}"
            for arm, fault in inquiry.faults.items()
        ]
    rows, lines = factors.effects(run), []
    for row in rows[rows["kind"] == BUNDLE].dropna(subset="ratio").itertuples():
        shares = _decided(run, SHARE).query("workload == @row.workload")
        parts = [f"{r.factors[0]} {interval(r)}" for r in shares.itertuples()]
        split = f" The shares that stand out: {'; '.join(parts)}." if parts else ""
        lines.append(f"All factors together: {interval(row)} on {row.workload}.{split}")
    for row in _decided(run, INTERACTION).itertuples():
        lines.append(
            f"{' and '.join(row.factors)} interact on {row.workload}: together they give "
            f"{interval(row)} what their own effects would."
        )
    for name, row in _better_removed(run):
        lines.append(
            f"{name} is better removed from the bundle: {interval(row)} on {row.workload}."
        )
    return lines
