"""What a cliff study found, in sentences computed from its probes."""

import shlex

from genesis_lab.report import real_use
from genesis_lab.report.provenance import join_with_and
from genesis_lab.server import options
from genesis_lab.studies.cliff.edges import Edge
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import (
    MAX_MODEL_LEN,
    NO_BOOT,
    RUN_TIME_FAILURE,
    MemorySettingResult,
    best,
    best_per_arm,
    setting_results,
)
from genesis_lab.studies.cliff.report.labels import detailed_status, outcome_label, setting_label
from genesis_lab.studies.cliff.search import SEARCH
from genesis_lab.studies.cliff.trials import is_valid_result
from genesis_lab.workloads.ceilings import CHAT, CONCURRENT, PROMPT

_MEMORY_OPTIONS = ("gpu_memory_utilization", "kv_cache_memory_bytes", "max_model_len")
_CEILING_SUBJECTS = {
    PROMPT: "One prompt",
    CHAT: "A growing chat",
    CONCURRENT: "Each of several streams",
}


def headline(run: CliffRun) -> str:
    """Returns the finding in one sentence, without its full stop."""
    experiment = run.experiment
    results = setting_results(experiment, run.trials)
    if not results:
        return "No setting has an answer" + (": every boot failed" if run.trials else " yet")
    winner = max(best_per_arm(results), key=lambda result: result.longest_prompt, default=None)
    if winner is None:
        goal = f"{experiment.target:,} tokens" if experiment.target else "a prompt"
        return f"No setting that was tried serves {goal}"
    verb = "serves" if experiment.run_time_ceilings else "boots for"
    length = f"{experiment.target:,}" if experiment.target else f"up to {winner.longest_prompt:,}"
    finding = f"With {setting_label(winner)}, {winner.arm} {verb} prompts of {length} tokens"
    if failing := sum(result.limited_by == RUN_TIME_FAILURE for result in results):
        finding += f"; at {failing} of {len(results)} settings a server that booted then fails"
    return finding


def _margin_sentence(winner: MemorySettingResult, arm_results: list[MemorySettingResult]) -> str:
    """Says how near the best setting is to a failure."""
    if winner.limited_by == RUN_TIME_FAILURE:
        fails_by = min(edge.fails_by for edge in winner.run_time_edges.values() if edge.fails_by)
        return (
            f"Its margin is under {fails_by - winner.longest_prompt:,} tokens: only that "
            "max_model_len keeps a fatal prompt out."
        )
    if winner.limited_by != MAX_MODEL_LEN:
        return "Its margin is not known, since longer prompts are undecided."
    index = arm_results.index(winner)
    nearest_failures = []
    for side in (reversed(arm_results[:index]), arm_results[index + 1 :]):
        failing = (result for result in side if result.limited_by in (NO_BOOT, RUN_TIME_FAILURE))
        if nearest := next(failing, None):
            how = "does not boot" if nearest.limited_by == NO_BOOT else "fails at run time"
            nearest_failures.append(f"{setting_label(nearest)} {how}")
    if nearest_failures:
        return f"Its margin ends before the nearest failure: {join_with_and(nearest_failures)}."
    return "No setting that was tried failed at run time." if len(arm_results) > 1 else ""


def _best_setting_sentence(
    winner: MemorySettingResult, arm_results: list[MemorySettingResult]
) -> str:
    engine = winner.safe_server.engine
    flags = options.to_flags({name: engine[name] for name in _MEMORY_OPTIONS if name in engine})
    subject = "The best setting"
    if len(arm_results) > 1:
        subject = f"Of the {len(arm_results)} settings tried, the best"
    margin = _margin_sentence(winner, arm_results)
    return f"{subject} for {winner.arm} is {shlex.join(flags)}. {margin}".strip()


def _edge_sentence(result: MemorySettingResult, ceiling: str, edge: Edge) -> str:
    outcome = f"served {edge.longest_served:,} tokens" if edge.longest_served else "was not served"
    if edge.failure:
        outcome += f", then {outcome_label(edge.failure)} by {edge.fails_by:,}"
    return (
        f"With {setting_label(result)}, {result.arm} boots at max_model_len "
        f"{result.max_model_len:,}. {_CEILING_SUBJECTS[ceiling]}: {outcome}; "
        f"{detailed_status(edge)}."
    )


def _arm_sentences(arm_results: list[MemorySettingResult]) -> list[str]:
    """Returns the arm's best setting, and then each of its failures."""
    lines = []
    if winner := best(arm_results):
        lines.append(_best_setting_sentence(winner, arm_results))
    for result in arm_results:
        if result.limited_by == NO_BOOT and result.boot_edge.failure:
            outcome = outcome_label(result.boot_edge.failure)
            lines.append(f"With {setting_label(result)}, {result.arm} was {outcome}.")
        for ceiling, edge in result.run_time_edges.items():
            if edge.failure or edge.undecided_from:
                lines.append(_edge_sentence(result, ceiling, edge))
    return lines


def _untried_sentences(
    run: CliffRun, arm: str, arm_results: list[MemorySettingResult]
) -> list[str]:
    """Says why some of the experiment's settings have no result, if any lacks one."""
    untried = set(run.experiment.settings) - {result.setting for result in arm_results}
    if not untried:
        return []
    failed = [trial for trial in run.trials if trial.arm == arm and not is_valid_result(trial)]
    if not failed:
        return [f"Settings that {arm} has yet to try: {len(untried)}. Run it again to resume."]
    when = "to boot" if failed[-1].outcome == "boot_failed" else "after its boot"
    return [f"{arm} failed {when}, and not for lack of memory: {failed[-1].cause}"]


def sentences(run: CliffRun) -> list[str]:
    """Returns the details that go under the headline."""
    results = setting_results(run.experiment, run.trials)
    why_stopped = SEARCH.why_stopped(run.experiment, run.trials)
    lines = []
    for arm in run.experiment.servers:
        arm_results = [result for result in results if result.arm == arm]
        lines += _arm_sentences(arm_results)
        if not why_stopped:
            lines += _untried_sentences(run, arm, arm_results)
    if why_stopped:
        lines.append(why_stopped)
    return lines + real_use.sentences(run)
