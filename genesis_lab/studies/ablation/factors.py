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
    """Returns the factors' effects by workload, leaving out the arms with wrong output."""
    experiment = run.experiment
    no_effects = pd.DataFrame(columns=[*factors.COLUMNS, "workload"])
    if experiment.design not in PAIRS:
        return no_effects
    checks = decisions.outputs(run)
    is_trusted = (checks["output"] != decisions.FAILED) & (checks["why"] != decisions.UNSCORED)
    speeds = samples.decode_speeds(tables.requests(run))
    speeds = speeds[speeds["arm"].isin(checks.index[is_trusted])]
    if speeds.empty:
        return no_effects
    alpha = samples.alpha(experiment, run.trials)
    noise = request_noise.estimate(speeds)
    names = list(experiment.factors)
    by_workload = [
        factors.factor_effects(
            rows, experiment.mixes, names, PAIRS[experiment.design], alpha, noise
        ).assign(workload=workload)
        for workload, rows in speeds.groupby("workload", sort=False)
    ]
    return pd.concat(by_workload, ignore_index=True).replace({"verdict": decisions.SPEED_WORDS})
