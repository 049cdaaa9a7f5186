"""Words for an arm's score and its time to an answer, and for a request that changed nothing."""

from typing import Any

import pandas as pd

from genesis_lab.studies.ablation import decisions, scores
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.workloads.request_fields import THINKING_BUDGET


def usable_scores(run: AblationRun) -> pd.DataFrame:
    """Leaves out the arms with wrong output, whose times mean nothing."""
    rows = scores.scores(run)
    checks = decisions.outputs(run)
    return rows[rows["arm"].isin(checks.index[checks["output"] != decisions.FAILED])]


def _result(row: Any) -> str:
    return f"{row.arm} ({row.correct} of {row.questions} right, in {row.answer_s:,.1f} s each)"


def finding(rows: pd.DataFrame) -> str:
    """Names the quickest arm and the one with the best score, on the first workload."""
    rows = rows[rows["workload"] == rows["workload"].iloc[0]].sort_values("answer_s")
    quickest = rows.iloc[0]
    best = rows.loc[rows["score"].idxmax()]
    text = f"The quickest to answer is {_result(quickest)}"
    if best.arm == quickest.arm:
        return f"{text}, and no arm scores higher"
    return f"{text}; the best score is that of {_result(best)}"


def headline(run: AblationRun) -> str | None:
    """Where arms differ in their requests, the time to an answer says more than decode speed."""
    requests = [arm.request for arm in run.experiment.all_arms.values()]
    rows = usable_scores(run)
    if rows.empty or all(request == requests[0] for request in requests):
        return None
    return finding(rows)


def score_sentences(run: AblationRun, arm: str) -> list[str]:
    rows = scores.scores(run)
    lines = []
    for row in rows[rows["arm"] == arm].itertuples():
        lines.append(
            f"On {row.workload} it got {row.correct} of {row.questions} right ({row.score_low:.0%} "
            f"to {row.score_high:.0%}), in {row.answer_s:,.1f} s and {row.output_tokens:,.0f} "
            "tokens per answer."
        )
        if row.cut_off:
            lines.append(f"In {row.cut_off} of them it was cut off, which counts as wrong.")
    return lines


def idle_budget_sentences(run: AblationRun, arm: str) -> list[str]:
    """vLLM takes a budget without a word even if the model never starts to think."""
    experiment = run.experiment

    def budgets(name: str) -> list[int | None]:
        return [w.fields.get(THINKING_BUDGET) for w in experiment.timed_workloads_of(name)]

    own = budgets(arm)
    if own == budgets(experiment.baseline_arm) or not scores.answers_as_the_baseline(run, arm):
        return []
    return [
        "Its answers are the baseline's, token for token, so no thinking budget made a difference: "
        "the model thought for less, or not at all."
    ]
