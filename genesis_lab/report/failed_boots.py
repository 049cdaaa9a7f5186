"""The boots of a run that gave no result."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.runs.servers.trial import Trial


def failures(
    run: ServerRun[Any], is_valid_result: Callable[[Trial], bool] = lambda trial: trial.ok
) -> pd.DataFrame:
    rows = [
        (trial.id, trial.arm, trial.outcome, trial.cause)
        for trial in run.trials
        if not is_valid_result(trial)
    ]
    return pd.DataFrame(rows, columns=["trial", "arm", "outcome", "cause"])
