"""A design's factors: each one's share of the bundle's gain, their interactions, and removals."""

from typing import Any

import pandas as pd

from genesis_lab.runs.memo import cached_per_run
from genesis_lab.stats import factors, request_noise
from genesis_lab.studies.ablation import decisions, samples, tables
from genesis_lab.studies.ablation.experiment import AblationRun

# The other designs change one factor an arm, so their arms' verdicts say all there is.
PAIRS: dict[str, Any] = {"factorial": "all", "screening": "screened"}


@cached_per_run
def effects(run: AblationRun) -> pd.DataFrame:
    """By workload. Arms with wrong output are left out, and what only they show is missing."""
    experiment, checks, found = run.experiment, decisions.outputs(run), []
    is_trusted = (checks["output"] != decisions.FAILED) & (checks["why"] != decisions.UNSCORED)
    if pairs := PAIRS.get(experiment.design):
        speeds = samples.decode_speeds(tables.requests(run))
        speeds = speeds[speeds["arm"].isin(checks.index[is_trusted])]
        alpha, names = samples.alpha(experiment, run.trials), list(experiment.factors)
        noise = request_noise.estimate(speeds)
        for workload, own in speeds.groupby("workload", sort=False):
            each = factors.factor_effects(own, experiment.mixes, names, pairs, alpha, noise)
            found.append(each.assign(workload=workload))
    if not found:
        return pd.DataFrame(columns=[*factors.COLUMNS, "workload"])
    return pd.concat(found, ignore_index=True).replace({"verdict": decisions.SPEED_WORDS})
