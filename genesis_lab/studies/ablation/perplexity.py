"""What each arm costs in perplexity."""

import numpy as np
import pandas as pd

from genesis_lab.runs.memo import cached_per_run
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import precision
from genesis_lab.stats.perplexity import increase, perplexity
from genesis_lab.studies.ablation import perplexity_jobs as study
from genesis_lab.studies.ablation.experiment import AblationRun

# Each against the uncompressed model, then against the baseline, as shares.
_INCREASES = ["increase", "low", "high", "over_baseline", "baseline_low", "baseline_high"]


def _trials(run: AblationRun) -> dict[str, Trial]:
    return {trial.arm: trial for trial in run.trials if trial.kind == study.KIND and trial.ok}


def why_unmeasured(run: AblationRun, arm: str) -> str | None:
    if why := study.why_unmeasured(run.experiment, arm):
        return why
    if not (trial := _trials(run).get(arm)):
        return "its text is not scored yet"
    lossy = precision.lossy_patches(run.experiment.servers[arm])
    idle = [patch for patch in lossy if not trial.result["engaged"].get(patch)]
    return f"{idle[0]} did not act on the scored text" if idle else None


def may_cost(run: AblationRun, arm: str) -> bool:
    """Whether it has a lossy patch, or another precision than the baseline."""
    own, baseline = (run.experiment.servers[name] for name in (arm, run.experiment.baseline_arm))
    is_another = precision.choices(own) != precision.choices(baseline)
    return is_another or bool(precision.lossy_patches(own))


@cached_per_run
def costs(run: AblationRun) -> pd.DataFrame:
    """One row an arm and text. An increase is missing if the other side did not score that text."""
    texts = {
        (arm, text["name"]): text
        for arm, trial in _trials(run).items()
        for text in trial.result["texts"]
    }
    others, rows = (study.reference_name(run.experiment), run.experiment.baseline_arm), []
    for workload in run.experiment.perplexity_workloads:
        for arm in run.experiment.servers:
            if why_unmeasured(run, arm):
                continue
            own = texts[arm, workload.name]
            increases: list[float] = []
            for name in others:
                other = texts.get((name, workload.name))
                if other and other["digest"] == own["digest"] and name != arm:
                    increases += increase(own["blocks"], other["blocks"])
                else:
                    increases += [np.nan] * 3
            tokens = sum(count for count, _ in own["blocks"])
            rows.append((workload.name, arm, tokens, perplexity(own["blocks"]), *increases))
    return pd.DataFrame(rows, columns=["text", "arm", "tokens", "perplexity", *_INCREASES])
