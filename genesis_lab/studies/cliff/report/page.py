"""The parts of a cliff's report that are words and tables."""

from collections.abc import Mapping, Sequence

import pandas as pd

from genesis_lab.report import blocks, failed_boots
from genesis_lab.report import real_use as real_use_report
from genesis_lab.report.blocks import Block, format_numbers, nothing_to_show, paragraph, table
from genesis_lab.report.provenance import caveats, join_with_and, provenance
from genesis_lab.server import options
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import setting_results
from genesis_lab.studies.cliff.report import findings, frames, labels
from genesis_lab.studies.cliff.report.labels import outcome_label, setting_label
from genesis_lab.studies.cliff.trials import is_valid_result, probes_of
from genesis_lab.workloads.ceilings import BOOT, CONCURRENT

_WHOLE_NUMBER = ",.0f"


def _why_no_server(run: CliffRun) -> str | None:
    """Returns why no server was probed, or None if one was."""
    if not run.trials:
        return "Nothing has been booted yet."
    if any(trial.ok for trial in run.trials):
        return None
    if all(map(is_valid_result, run.trials)):
        return "Every boot failed for lack of memory."
    return "Every boot failed. `run.failures()` has the errors."


def _table(
    run: CliffRun, rows: Sequence[Mapping[str, object]], number_formats: Mapping[str, str]
) -> Block:
    if not rows:
        return nothing_to_show(_why_no_server(run) or "No boot has a result.")
    frame = pd.DataFrame(rows)
    for column, format_spec in number_formats.items():
        frame[column] = format_numbers(frame[column].astype(float), format_spec)
    return table(frame)


def setup(run: CliffRun) -> Block:
    experiment = run.experiment
    block = paragraph(experiment.title or "Memory cliff", "h3") + paragraph(provenance(run))
    if run_caveats := caveats(run):
        block += paragraph(f"This run rests on {join_with_and(run_caveats)}.")
    streams = f", in {experiment.streams} streams" if CONCURRENT in experiment.ceilings else ""
    repeats = f", {experiment.repeats} times over" if experiment.repeats > 1 else ""
    block += paragraph(
        f"Ceilings: {join_with_and(list(experiment.ceilings))}{streams}. A probe asks for "
        f"{experiment.output_tokens} output tokens{repeats}. Boots: {len(run.trials)}."
    )
    shared_flags = options.to_flags(options.merge({}, experiment.engine))
    return block + blocks.command_line(shared_flags) if shared_flags else block


def answer(run: CliffRun) -> Block:
    return blocks.answer(findings.headline(run), findings.sentences(run))


def edges(run: CliffRun) -> Block:
    rows = []
    for result in setting_results(run.experiment, run.trials):
        for ceiling, edge in result.all_edges.items():
            was_sought = labels.was_sought(result, ceiling)
            row = {
                "arm": result.arm,
                "setting": setting_label(result),
                "ceiling": ceiling,
                "longest (tokens)": edge.longest_served,
                "fails by (tokens)": edge.fails_by,
                "failure": outcome_label(edge.failure) if edge.failure else "-",
                "status": labels.detailed_status(edge) if was_sought else labels.NOT_SOUGHT,
                "boots": edge.boot_count,
            }
            rows.append(row)
    lengths = ("longest (tokens)", "fails by (tokens)")
    return _table(run, rows, dict.fromkeys(lengths, _WHOLE_NUMBER))


def probes(run: CliffRun) -> Block:
    rows = [
        {
            "trial": trial.id,
            "setting": setting_label(result),
            "ceiling": probe.ceiling,
            "tokens": probe.tokens,
            "outcome": outcome_label(probe),
            "reached": probe.reached,
            "seconds": trial.boot_seconds if probe.ceiling == BOOT else probe.seconds,
            "cached tokens": probe.cached_tokens,
            "preemptions": probe.preemptions,
        }
        for result in setting_results(run.experiment, run.trials)
        for trial in result.trials
        for probe in probes_of(trial)
    ]
    counts = dict.fromkeys(("tokens", "reached", "cached tokens", "preemptions"), _WHOLE_NUMBER)
    return _table(run, rows, counts | {"seconds": ".1f"})


def memory(run: CliffRun) -> Block:
    rows = []
    for result in setting_results(run.experiment, run.trials):
        trial = result.representative_trial
        logged = trial.result.get("figures", {})
        row = {
            "arm": result.arm,
            "setting": setting_label(result),
            "max_model_len": probes_of(trial)[0].tokens,
            "weights (GiB)": logged.get("weights_gib"),
            "kept free (GiB)": logged.get("kept_gib"),
            "KV cache (GiB)": logged.get("cache_gib"),
            "KV cache (tokens)": logged.get("cache_tokens"),
        }
        rows.append(row)
    sizes = dict.fromkeys(("weights (GiB)", "kept free (GiB)", "KV cache (GiB)"), ".2f")
    lengths = dict.fromkeys(("max_model_len", "KV cache (tokens)"), _WHOLE_NUMBER)
    return _table(run, rows, sizes | lengths)


def _why_no_patch_counts(run: CliffRun) -> str:
    if why := _why_no_server(run):
        return why
    patched_arms = {arm for arm in run.experiment.servers if run.experiment.planned_patches(arm)}
    patched_trials = [trial for trial in run.trials if trial.arm in patched_arms]
    if patched_arms and not patched_trials:
        return "No arm with patches has been booted yet."
    if patched_trials and not any(trial.ok for trial in patched_trials):
        return "Every boot with patches failed."
    if any(trial.result.get("engaged") for trial in patched_trials):
        return "No request was sent, so no patch had a chance to run."
    return "No patch was installed."


def receipts(run: CliffRun) -> Block:
    counts = pd.DataFrame(frames.patch_count_rows(run))
    if counts.empty:
        return nothing_to_show(_why_no_patch_counts(run))
    totals = counts.groupby(["arm", "patch", "counted"], as_index=False, sort=False)["count"].sum()
    return table(totals[["arm", "patch", "count", "counted"]])


def real_use(run: CliffRun) -> Block:
    if run.experiment.has_real_use and (why := _why_no_server(run)):
        return nothing_to_show(why)
    return real_use_report.section(run)


def failures(run: CliffRun) -> Block:
    return table(
        failed_boots.failures(run, is_valid_result),
        "No boot failed for a reason other than memory.",
    )
