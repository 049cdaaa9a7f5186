"""How many questions each arm got right, and how long an answer took."""

import pandas as pd
from scipy import stats

from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.memo import cached_per_run
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation import tables
from genesis_lab.studies.ablation.experiment import AblationRun

KEYS = ["workload", "arm"]


def _score_interval(correct: pd.Series, questions: pd.Series) -> dict[str, list[float]]:
    """Returns Wilson's interval, which stays between 0 and 1 for few questions."""
    intervals = [
        stats.binomtest(int(right), asked).proportion_ci(1 - ALPHA, method="wilson")
        for right, asked in zip(correct, questions, strict=True)
    ]
    return {
        "score_low": [interval.low for interval in intervals],
        "score_high": [interval.high for interval in intervals],
    }


def _time_interval(requests: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns the mean time and its interval over boots, each of which has new questions."""
    boots = requests.groupby([*KEYS, "boot"])["wall_s"].mean().groupby(KEYS)
    half_width = boots.sem() * stats.t.ppf(1 - ALPHA / 2, boots.size() - 1)
    return {
        "answer_s": boots.mean(),
        "answer_low_s": (boots.mean() - half_width).clip(lower=0),
        "answer_high_s": boots.mean() + half_width,
    }


@cached_per_run
def scores(run: AblationRun) -> pd.DataFrame:
    """Returns a row per arm and workload with right answers. Dummy weights are left out."""
    real_arms = [arm for arm, server in run.experiment.servers.items() if not server.dummy_weights]
    requests = tables.requests(run).dropna(subset="correct")
    requests = requests[requests["arm"].isin(real_arms)]
    rows = requests.groupby(KEYS, sort=False).agg(
        questions=("correct", "size"),
        correct=("correct", "sum"),
        cut_off=("cut_off", "sum"),
        output_tokens=("output_tokens", "mean"),
    )
    rows = rows.astype({"correct": int, "cut_off": int}).assign(
        score=rows["correct"] / rows["questions"],
        **_score_interval(rows["correct"], rows["questions"]),
        **_time_interval(requests),
    )
    return rows.reset_index()


def _answers_by_round(run: AblationRun, arm: str) -> dict[int | None, list[list[int]]]:
    return {
        trial.round: [
            list(request["token_ids"])
            for workload in trial.result["workloads"]
            for request in workload["requests"]
        ]
        for trial in TIMING.ok_in(run.trials)
        if trial.arm == arm
    }


def answers_as_the_baseline(run: AblationRun, arm: str) -> bool:
    """Whether the two gave the same tokens in every round that both have finished."""
    own = _answers_by_round(run, arm)
    baseline = _answers_by_round(run, run.experiment.baseline_arm)
    shared_rounds = own.keys() & baseline.keys()
    return bool(shared_rounds) and all(own[round_] == baseline[round_] for round_ in shared_rounds)
