"""What each arm costs in perplexity."""

import numpy as np
import pandas as pd

from genesis_lab.runs.checks import perplexity_jobs
from genesis_lab.runs.checks.lossy import lossy_patches
from genesis_lab.runs.checks.trials import PERPLEXITY
from genesis_lab.runs.memo import cached_per_run
from genesis_lab.server import precision
from genesis_lab.stats.perplexity import perplexity, perplexity_increase
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.workloads.results import PerplexityResult, ScoredText

# As shares: an increase and the ends of its interval.
OVER_UNCOMPRESSED = ["increase", "low", "high"]
OVER_BASELINE = ["over_baseline", "baseline_low", "baseline_high"]


def _results(run: AblationRun) -> dict[str, PerplexityResult]:
    return {trial.arm: trial.result for trial in PERPLEXITY.ok_in(run.trials)}


def why_unmeasured(run: AblationRun, arm: str) -> str | None:
    if why := perplexity_jobs.why_unmeasured(run.experiment, arm):
        return why
    result = _results(run).get(arm)
    if result is None:
        return "its text is not scored yet"
    for patch in lossy_patches(run.experiment, run.trials, arm):
        if not result["engaged"].get(patch):
            return f"{patch} did not act on the scored text"
    return None


def may_cost(run: AblationRun, arm: str) -> bool:
    """Whether the arm has a lossy patch, or another precision than the baseline."""
    servers = run.experiment.servers
    baseline_choices = precision.non_default_options(servers[run.experiment.baseline_arm])
    has_other_precision = precision.non_default_options(servers[arm]) != baseline_choices
    return has_other_precision or bool(lossy_patches(run.experiment, run.trials, arm))


def _increase(text: ScoredText, other: ScoredText | None) -> tuple[float, float, float]:
    if other is None or other is text or other["digest"] != text["digest"]:
        return np.nan, np.nan, np.nan
    return perplexity_increase(text["blocks"], other["blocks"])


@cached_per_run
def costs(run: AblationRun) -> pd.DataFrame:
    """Returns one row per arm and text. An increase is missing if the other side lacks the text."""
    experiment = run.experiment
    texts = {
        (arm, text["name"]): text
        for arm, result in _results(run).items()
        for text in result["texts"]
    }
    reference = perplexity_jobs.reference_name(experiment)
    rows = []
    for workload in experiment.perplexity_workloads:
        for arm in experiment.servers:
            if why_unmeasured(run, arm):
                continue
            text = texts[arm, workload.name]
            over_uncompressed = _increase(text, texts.get((reference, workload.name)))
            over_baseline = _increase(text, texts.get((experiment.baseline_arm, workload.name)))
            rows.append(
                {
                    "text": workload.name,
                    "arm": arm,
                    "tokens": sum(tokens for tokens, _ in text["blocks"]),
                    "perplexity": perplexity(text["blocks"]),
                    **dict(zip(OVER_UNCOMPRESSED, over_uncompressed, strict=True)),
                    **dict(zip(OVER_BASELINE, over_baseline, strict=True)),
                }
            )
    columns = ["text", "arm", "tokens", "perplexity", *OVER_UNCOMPRESSED, *OVER_BASELINE]
    return pd.DataFrame(rows, columns=columns)
