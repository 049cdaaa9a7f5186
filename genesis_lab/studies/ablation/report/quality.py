"""Words for the quality of an arm's output: its check, its needles and its perplexity."""

import math

import pandas as pd

from genesis_lab.report.provenance import join_with_and
from genesis_lab.runs.checks import output_check, perplexity_jobs, references
from genesis_lab.studies.ablation import decisions, perplexity
from genesis_lab.studies.ablation.experiment import AblationRun


def output_sentence(run: AblationRun, arm: str) -> str:
    check = decisions.outputs(run).loc[arm]
    if check.output == decisions.UNCHECKED:
        return f"Output not checked: {check.why}."
    verdict = "is WRONG" if check.output == decisions.FAILED else "passed"
    if pd.isna(check.distance):
        return (
            f"Output {verdict}: the reference agrees with {check.agreement:.1%} of "
            f"{check.scored_tokens:,} tokens."
        )
    checks = decisions.output_checks(run)[arm]
    wrong = {name: own for name, own in checks.by_workload.items() if own.is_wrong}
    if not wrong or (checks.overall.is_wrong and len(wrong) == len(checks.by_workload)):
        return f"Output {verdict}: {_distance_text(checks.overall)}."
    # All the answers together may lie within their limit.
    return " ".join(
        f"Output {verdict} on {name}: {_distance_text(own)}." for name, own in wrong.items()
    )


def _distance_text(check: output_check.Check) -> str:
    assert check.distance
    return (
        f"its distance from the uncompressed model is {check.distance.arm:.3f} nats per token over "
        f"{check.tokens:,} tokens, stock's with the same cache {check.distance.stock:.3f}, and "
        f"the limit {check.distance.limit:.3f}"
    )


def check_limitations(run: AblationRun) -> list[str]:
    """Returns whatever makes this run's output check weaker than usual."""
    experiment = run.experiment
    required = output_check.required_agreement(experiment, run.trials)
    if required and not experiment.min_agreement:
        return [
            "This run is of format 1, which has no distances, so it keeps the old output check: "
            f"{required:.0%} agreement. A right arm with a lossy cache can fail that."
        ]
    if references.judged_by_own_cache(experiment, run.trials):
        return [
            "The uncompressed model did not run, so distances are from stock with each arm's own "
            "cache. They show a fault, but not what that cache costs."
        ]
    return []


def needle_sentences(run: AblationRun, recall: pd.DataFrame, arm: str) -> list[str]:
    if arm not in recall.index:
        return []
    hidden, recalled, lost = recall.loc[arm]
    missed = f", and missed {lost} that the baseline recalled" if lost else ""
    is_right = decisions.outputs(run).loc[arm, "output"] != decisions.FAILED
    if lost and is_right and decisions.may_lose_needles(run, arm):
        missed += ": a cost of its compressed cache"
    return [f"It recalled {recalled} of {hidden} needles{missed}."]


def format_increase(value: float, low: float, high: float) -> str:
    """Formats an increase and its interval as percentages."""
    if pd.isna(value):
        return "-"
    if pd.isna(low):
        return f"{value:+.1%}"
    # Rounded outwards, so that a narrow interval does not print as a point.
    low, high = math.floor(1000 * low) / 1000, math.ceil(1000 * high) / 1000
    return f"{value:+.1%} ({low:+.1%} to {high:+.1%})"


def cost_sentences(run: AblationRun, arm: str) -> list[str]:
    if why := perplexity.why_unmeasured(run, arm):
        matters = perplexity.may_cost(run, arm)
        return [f"Its cost in perplexity is not measured: {why}."] if matters else []
    costs = perplexity.costs(run)
    lines = []
    for row in costs[costs["arm"] == arm].itertuples():
        others = {
            "the uncompressed model": (row.increase, row.low, row.high),
            run.experiment.baseline_arm: (row.over_baseline, row.baseline_low, row.baseline_high),
        }
        if perplexity_jobs.reference_name(run.experiment) == run.experiment.baseline_arm:
            del others[run.experiment.baseline_arm]
        against = [
            f"{format_increase(*increase)} against {name}"
            for name, increase in others.items()
            if pd.notna(increase[0])
        ]
        details = row.text.partition(", ")[2]
        sentence = f"Its perplexity{f' ({details})' if details else ''} is {row.perplexity:.2f}"
        lines.append(f"{sentence}: {join_with_and(against)}." if against else f"{sentence}.")
    return lines


def brief_cost(run: AblationRun, arm: str) -> str | None:
    """Returns a few words on the largest increase over the baseline, if the arm may cost."""
    costs = perplexity.costs(run)
    largest = costs.loc[costs["arm"] == arm, "over_baseline"].max()
    is_shown = pd.notna(largest) and perplexity.may_cost(run, arm)
    return f"perplexity {largest:+.1%}" if is_shown else None
