"""What an ablation found, in sentences computed from its trials."""

from functools import partial

import pandas as pd

from genesis_lab.catalogue.registry import find_installable_patch
from genesis_lab.report import failed_boots, real_use
from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import design_findings, idle_patches, quality
from genesis_lab.studies.ablation.report.design_findings import interval
from genesis_lab.studies.ablation.search import SEARCH
from genesis_lab.workloads import timing

FALLBACK = "P65"
# Answers run past their end-of-text token, so the baseline may loop too.
MORE_LOOPS = 0.1


def headline(run: AblationRun) -> str:
    """The one thing to know: wrong output first, then the largest decided change in speed."""
    if run.experiment.design == "blame":
        return design_findings.blame_headline(run)
    checks, verdicts = decisions.outputs(run), decisions.verdicts(run)
    baseline = run.experiment.baseline_arm
    if SEARCH.why_stopped(run.experiment, run.trials):
        return f"The baseline, {baseline}, cannot boot"
    wrong = list(checks.index[checks["output"] == decisions.FAILED])
    right = list(checks.index[checks["output"] == decisions.PASSED])
    parts = [f"Output is wrong with {join_with_and(wrong)}"] if wrong else []
    losers = decisions.recall(run).query("lost > 0").index
    if forgetful := [arm for arm in losers if not decisions.may_lose_needles(run, arm)]:
        return "; ".join(
            [*parts, f"Needles that {baseline} finds are lost with {join_with_and(forgetful)}"]
        )
    if run.experiment.design == "screening":
        return "; ".join([*parts, design_findings.screen_headline(run)])
    for verdict in ("faster", "slower"):
        decided = verdicts[verdicts["verdict"] == verdict].sort_values("ratio")
        if len(decided):
            top = decided.iloc[-1 if verdict == "faster" else 0]
            speed = f"{top.arm} decodes at {top.ratio:.2f}x the speed of {baseline}"
            cost = quality.brief_cost(run, top.arm)
            parts.append(f"{speed} ({top.workload})" + (f", with {cost}" if cost else ""))
            return "; ".join(parts)
    if wrong:
        others_right = len(right) > 2 and len(wrong) + len(right) == len(checks)
        rest = f"the other {len(right)} arms" if others_right else join_with_and(right)
        return parts[0] + (f", and right with {rest}" if right else "")
    others = set(verdicts["verdict"]) - {decisions.BASELINE}
    if not others:
        return f"Only {baseline} was measured"
    if others == {"equivalent"}:
        return f"Every arm decodes as fast as {baseline}"
    if "undecided" in others:
        return f"Undecided: no difference in speed from {baseline} stands out from the noise"
    return f"No speed verdict: {join_with_and(sorted(others))}"


def _speed(rows: pd.DataFrame, baseline: str) -> str:
    measured = rows.dropna(subset="ratio")
    if len(measured):
        parts = [f"{r.workload} {interval(r)}, {r.verdict}" for r in measured.itertuples()]
        return f"Decode speed against {baseline}: {'; '.join(parts)}."
    verdict = rows["verdict"].iloc[0]
    return (
        "It is the baseline." if verdict == decisions.BASELINE else f"No speed verdict: {verdict}."
    )


def _idle(run: AblationRun, arm: str) -> list[str]:
    reasons = run.experiment.servers[arm].plan.reasons
    retired = {name: server.plan.retired for name, server in run.experiment.servers.items()}
    return idle_patches.of_an_arm(run, arm) + [
        reasons[patch]
        for patch in retired[arm]
        if patch not in retired[run.experiment.baseline_arm]
    ]


def _wrong_baseline(run: AblationRun, checks: pd.DataFrame) -> str:
    servers, baseline = run.experiment.servers, run.experiment.baseline_arm
    said = f"The baseline, {baseline}, fails the output check, so no speed is compared with it."
    if FALLBACK in servers[baseline].plan.settings or not find_installable_patch(FALLBACK).applies(
        servers[baseline].features
    ):
        return (
            f"{said} {FALLBACK}, the usual correct baseline, does not help here. Choose another "
            "baseline, or check that `reference` and any `min_agreement` suit this model."
        )
    for arm, server in servers.items():
        if (
            list(server.plan.settings) == [FALLBACK]
            and checks.loc[arm, "output"] == decisions.PASSED
        ):
            return (
                f"{said} Use {FALLBACK} as the baseline: set `baseline` to {arm!r} and run again, "
                "which needs no new boot."
            )
    return (
        f"{said} Use {FALLBACK} as the baseline, which is stock made correct: "
        f"add {FALLBACK} to `patches` and set `baseline: {FALLBACK}`."
    )


def by_arm(run: AblationRun) -> dict[str, str]:
    verdicts, found = decisions.verdicts(run), {}
    recall = decisions.recall(run)
    for arm in run.experiment.servers:
        speed = _speed(verdicts[verdicts["arm"] == arm], run.experiment.baseline_arm)
        output = quality.output(run, arm)
        notes = *quality.needles(run, recall, arm), *_idle(run, arm)
        found[arm] = " ".join([f"{arm}:", speed, *quality.cost(run, arm), output, *notes])
    return found


def _of_a_screens_arms(run: AblationRun, checks: pd.DataFrame) -> list[str]:
    """Each arm is one boot of a mix, so only what holds across them is worth a sentence."""
    tally = ", ".join(
        f"{count} {result}" for result, count in checks["output"].value_counts().items()
    )
    lines = [f"Output, by arm: {tally}."]
    if (checks["output"] == decisions.FAILED).any() or not failed_boots.failures(run).empty:
        lines.append("`design: blame` finds the factors behind a crash or wrong output.")
    return lines + idle_patches.of_a_screen(run)


def _doubts(run: AblationRun) -> list[str]:
    loops = tables.requests(run).groupby("arm", sort=False)["loops"].mean()
    usual = loops.get(run.experiment.baseline_arm, 0)
    lines = [
        f"{arm} ends {share:.0%} of its answers in a loop, and the baseline {usual:.0%}."
        for arm, share in loops[loops > usual + MORE_LOOPS].items()
    ]
    for (arm, flag), count in tables.flags(run).groupby(["arm", "flag"]).size().items():
        kernels = (
            f" ({join_with_and(tables.compiled(run, arm))})" if flag == timing.COMPILED else ""
        )
        lines.append(f"In {count} of its boots, {arm} was flagged: {flag}{kernels}.")
    return lines


def sentences(run: AblationRun) -> list[str]:
    """A line for each arm, then whatever else the reader must know."""
    experiment, checks = run.experiment, decisions.outputs(run)
    lines = design_findings.sentences(run)
    if experiment.design == "screening":
        lines += _of_a_screens_arms(run, checks)
    elif experiment.design != "blame":
        lines += by_arm(run).values()
        if checks.loc[experiment.baseline_arm, "output"] == decisions.FAILED:
            lines.append(_wrong_baseline(run, checks))
    lines += quality.of_the_rule(run) + _doubts(run)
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
