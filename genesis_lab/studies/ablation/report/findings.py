"""What an ablation found, in sentences computed from its trials."""

from functools import partial

import pandas as pd

from genesis_lab.catalogue.registry import find_installable_patch
from genesis_lab.report import failed_boots, real_use
from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import (
    acceptance,
    design_findings,
    idle_patches,
    quality,
    score_findings,
)
from genesis_lab.studies.ablation.report.design_findings import ratio_text
from genesis_lab.studies.ablation.search import SEARCH
from genesis_lab.workloads import timing

FALLBACK = "P65"
# Answers run past their end-of-text token, so the baseline may loop too.
MORE_LOOPS = 0.1


def _arms_with_output(checks: pd.DataFrame, output: str) -> list[str]:
    return list(checks.index[checks["output"] == output])


def _largest_change(run: AblationRun) -> str | None:
    """Describes the largest decided gain in speed, or else the largest decided loss."""
    verdicts = decisions.verdicts(run).sort_values("ratio")
    faster = verdicts[verdicts["verdict"] == "faster"]
    slower = verdicts[verdicts["verdict"] == "slower"]
    if faster.empty and slower.empty:
        return None
    top = slower.iloc[0] if faster.empty else faster.iloc[-1]
    baseline = run.experiment.baseline_arm
    change = f"{top.arm} decodes at {top.ratio:.2f}x the speed of {baseline} ({top.workload})"
    cost = quality.brief_cost(run, top.arm)
    return f"{change}, with {cost}" if cost else change


def _why_no_change(run: AblationRun) -> str:
    baseline = run.experiment.baseline_arm
    verdicts = decisions.verdicts(run)
    kinds = set(verdicts["verdict"]) - {decisions.BASELINE}
    if not kinds:
        return f"Only {baseline} was measured"
    if kinds == {"equivalent"}:
        return f"Every arm decodes as fast as {baseline}"
    undecided = verdicts[verdicts["verdict"] == "undecided"]
    if undecided.empty:
        return f"No speed verdict: {join_with_and(sorted(kinds))}"
    if undecided["low"].isna().all() and undecided["ratio"].notna().any():
        return "Undecided. One boot cannot decide: add rounds"
    return f"Undecided: no difference in speed from {baseline} stands out from the noise"


def headline(run: AblationRun) -> str:
    """Returns the one thing to know: wrong output first, then scores, then the change in speed."""
    return _headline(run, score_findings.headline(run))


def speed_headline(run: AblationRun) -> str:
    """Returns the title of a figure of speeds, which shows no scores."""
    return _headline(run, None)


def _headline(run: AblationRun, score_finding: str | None) -> str:
    experiment = run.experiment
    baseline = experiment.baseline_arm
    if experiment.design == "blame":
        return design_findings.blame_headline(run)
    if SEARCH.why_stopped(experiment, run.trials):
        return f"The baseline, {baseline}, cannot boot"
    checks = decisions.outputs(run)
    wrong = _arms_with_output(checks, decisions.FAILED)
    parts = [f"Output is wrong with {join_with_and(wrong)}"] if wrong else []
    losing = decisions.recall(run).query("lost > 0").index
    if forgetful := [arm for arm in losing if not decisions.may_lose_needles(run, arm)]:
        parts.append(f"Needles that {baseline} finds are lost with {join_with_and(forgetful)}")
    elif experiment.design == "screening":
        parts.append(design_findings.screen_headline(run))
    elif change := score_finding or _largest_change(run):
        parts.append(change)
    elif not wrong:
        parts.append(_why_no_change(run))
    elif right := _arms_with_output(checks, decisions.PASSED):
        is_all_the_rest = len(right) > 2 and len(wrong) + len(right) == len(checks)
        others = f"the other {len(right)} arms" if is_all_the_rest else join_with_and(right)
        parts[0] += f", and right with {others}"
    return "; ".join(parts)


def _speed_sentence(verdicts: pd.DataFrame, baseline: str) -> str:
    measured = verdicts.dropna(subset="ratio")
    if len(measured):
        parts = [
            f"{row.workload} {ratio_text(row)}, {row.verdict}" for row in measured.itertuples()
        ]
        return f"Decode speed against {baseline}: {'; '.join(parts)}."
    verdict = verdicts["verdict"].iloc[0]
    if verdict == decisions.BASELINE:
        return "It is the baseline."
    return f"No speed verdict: {verdict}."


def _retired_notes(run: AblationRun, arm: str) -> list[str]:
    """Explains the retired ids that the arm asks for and the baseline does not."""
    plan = run.experiment.servers[arm].plan
    in_baseline = run.experiment.servers[run.experiment.baseline_arm].plan.retired
    return [plan.reasons[patch_id] for patch_id in plan.retired if patch_id not in in_baseline]


def _wrong_baseline_advice(run: AblationRun, checks: pd.DataFrame) -> str:
    servers = run.experiment.servers
    baseline = run.experiment.baseline_arm
    problem = f"The baseline, {baseline}, fails the output check, so no speed is compared with it."
    has_fallback = FALLBACK in servers[baseline].plan.settings
    if has_fallback or not find_installable_patch(FALLBACK).applies(servers[baseline].features):
        return (
            f"{problem} {FALLBACK}, the usual correct baseline, does not help here. Choose another "
            "baseline, or check that `reference` and any `min_agreement` suit this model."
        )
    for arm in _arms_with_output(checks, decisions.PASSED):
        if list(servers[arm].plan.settings) == [FALLBACK]:
            return (
                f"{problem} Use {FALLBACK} as the baseline: set `baseline` to {arm!r} and run "
                "again, which needs no new boot."
            )
    return (
        f"{problem} Use {FALLBACK} as the baseline, which is stock made correct: "
        f"add {FALLBACK} to `patches` and set `baseline: {FALLBACK}`."
    )


def arm_paragraphs(run: AblationRun) -> dict[str, str]:
    """Returns a paragraph for each arm: its speed, cost, output and idle patches."""
    verdicts = decisions.verdicts(run)
    recall = decisions.recall(run)
    paragraphs = {}
    for arm in run.experiment.servers:
        parts = [
            f"{arm}:",
            _speed_sentence(verdicts[verdicts["arm"] == arm], run.experiment.baseline_arm),
            *acceptance.source_sentences(run, arm),
            *score_findings.score_sentences(run, arm),
            *score_findings.idle_budget_sentences(run, arm),
            *quality.cost_sentences(run, arm),
            quality.output_sentence(run, arm),
            *quality.needle_sentences(run, recall, arm),
            *idle_patches.arm_warnings(run, arm),
            *idle_patches.arm_excused(run, arm),
            *_retired_notes(run, arm),
        ]
        paragraphs[arm] = " ".join(parts)
    return paragraphs


def _screen_sentences(run: AblationRun, checks: pd.DataFrame) -> list[str]:
    """Each arm is one boot of a mix, so only what holds across them is worth a sentence."""
    counts = checks["output"].value_counts()
    lines = [f"Output, by arm: {', '.join(f'{n} {output}' for output, n in counts.items())}."]
    if decisions.FAILED in counts or not failed_boots.failures(run).empty:
        lines.append("`design: blame` finds the factors behind a crash or wrong output.")
    return lines + idle_patches.screen_warnings(run)


def _doubts(run: AblationRun) -> list[str]:
    """Returns sentences on answers that loop, and on boots whose timing was flagged."""
    loops = tables.requests(run).groupby("arm", sort=False)["loops"].mean()
    usual = loops.get(run.experiment.baseline_arm, 0)
    lines = [
        f"{arm} ends {share:.0%} of its answers in a loop, and the baseline {usual:.0%}."
        for arm, share in loops[loops > usual + MORE_LOOPS].items()
    ]
    for (arm, flag), count in tables.flags(run).groupby(["arm", "flag"]).size().items():
        kernels = ""
        if flag == timing.COMPILED:
            kernels = f" ({join_with_and(tables.compiled_kernels(run, arm))})"
        lines.append(f"In {count} of its boots, {arm} was flagged: {flag}{kernels}.")
    return lines


def sentences(run: AblationRun) -> list[str]:
    """Returns a line for each arm, then whatever else the reader must know."""
    experiment = run.experiment
    checks = decisions.outputs(run)
    lines = design_findings.sentences(run)
    if experiment.design == "screening":
        lines += _screen_sentences(run, checks)
    elif experiment.design != "blame":
        lines += arm_paragraphs(run).values()
        if checks.loc[experiment.baseline_arm, "output"] == decisions.FAILED:
            lines.append(_wrong_baseline_advice(run, checks))
    lines += quality.check_limitations(run) + _doubts(run)
    stopped = SEARCH.why_stopped(experiment, run.trials)
    failures = failed_boots.failures(run, partial(SEARCH.is_valid_result, experiment))
    for (arm, cause), count in failures.groupby(["arm", "cause"]).size().items():
        if not (stopped and stopped.endswith(cause)):
            lines.append(f"{arm} failed in {count} of its boots: {cause}")
    lines += real_use.sentences(run)
    if stopped:
        lines.append(stopped)
    elif left := SEARCH.boots_left(experiment, run.trials):
        lines.append(f"The run is not finished. Boots to go: {left}. Run it again to resume.")
    elif experiment.stop_early and (most := checks["boots"].max()) < experiment.rounds:
        lines.append(
            f"It stopped after {most} of {experiment.rounds} rounds, with every verdict in."
        )
    return lines
