"""A cliff study's measurements as tidy frames."""

from collections.abc import Iterator
from typing import Any

from genesis_lab.report.frames import COUNT, FLAG, NUMBER, TEXT, Column, FrameSpec
from genesis_lab.report.server_frames import ARM, BOOT
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import (
    MemorySettingResult,
    best_per_arm,
    setting_results,
)
from genesis_lab.studies.cliff.report import labels
from genesis_lab.studies.cliff.trials import CLIFF, probes_of
from genesis_lab.workloads import ceilings

Row = dict[str, Any]

_SETTING_COLUMNS = (
    ARM,
    Column("setting", TEXT, "The memory setting, in the report's words."),
    Column("utilisation", NUMBER, "The gpu_memory_utilization that the study set, if it did."),
    Column("cache_gib", NUMBER, "The KV cache size that the study set, if it did.", "GiB"),
)
_CEILING = Column("ceiling", TEXT, "boot, prompt, chat or concurrent.")
_SITE = Column(
    "site", TEXT, "Where the failure was raised: attention, gdn, ffn, draft, weights or graph."
)
# By their key in a trial's `figures`.
_LOGGED_COLUMNS = {
    "free_gib": Column("free_at_start_gib", NUMBER, "Free memory per GPU at start-up.", "GiB"),
    "weights_gib": Column("weights_gib", NUMBER, "The weights, per GPU.", "GiB"),
    "graphs_gib": Column("cuda_graphs_gib", NUMBER, "The CUDA graphs, per GPU.", "GiB"),
    "kept_gib": Column("kept_free_gib", NUMBER, "Kept free for activations, per GPU.", "GiB"),
    "cache_gib": Column("kv_cache_gib", NUMBER, "The KV cache as logged, per GPU.", "GiB"),
    "cache_tokens": Column("kv_cache_tokens", COUNT, "The KV cache's logged capacity.", "tokens"),
}


def _setting_cells(result: MemorySettingResult) -> Row:
    axis = "utilisation" if result.experiment.utilisation else "cache_gib"
    return {"arm": result.arm, "setting": labels.setting_label(result), axis: result.setting}


def _memory_setting_rows(run: CliffRun) -> Iterator[Row]:
    results = setting_results(run.experiment, run.trials)
    best_settings = {result.arm: result.setting for result in best_per_arm(results)}
    for result in results:
        trial = result.representative_trial
        logged = trial.result.get("figures", {})
        is_known = result.longest_prompt or result.limited_by
        yield {
            **_setting_cells(result),
            "max_model_len_tokens": result.max_model_len,
            "longest_prompt_tokens": result.longest_prompt if is_known else None,
            "limited_by": result.limited_by,
            "is_best": (result.arm, result.setting) in best_settings.items(),
            "boots": len(result.boots),
            "boot": trial.id,
            **{column.name: logged.get(key) for key, column in _LOGGED_COLUMNS.items()},
        }


MEMORY_SETTINGS = FrameSpec(
    "memory_settings",
    "an arm at one memory setting",
    (
        *_SETTING_COLUMNS,
        Column("max_model_len_tokens", COUNT, "The longest max_model_len that booted.", "tokens"),
        Column(
            "longest_prompt_tokens",
            COUNT,
            "The longest prompt that every ceiling served, or with only the boot ceiling, that "
            "fits. It is 0 if none was, and missing if that is not known yet.",
            "tokens",
        ),
        Column("limited_by", TEXT, "no boot, max_model_len or run-time failure, once decided."),
        Column("is_best", FLAG, "Whether it is the arm's best setting in this run."),
        Column("boots", COUNT, "The boots that it took."),
        Column("boot", TEXT, "The boot whose log gave the columns that follow."),
        *_LOGGED_COLUMNS.values(),
    ),
    _memory_setting_rows,
)


def _edge_rows(run: CliffRun) -> Iterator[Row]:
    for result in setting_results(run.experiment, run.trials):
        for ceiling, edge in result.all_edges.items():
            was_sought = labels.was_sought(result, ceiling)
            yield {
                **_setting_cells(result),
                "ceiling": ceiling,
                "longest_served_tokens": edge.longest_served,
                "fails_by_tokens": edge.fails_by,
                "failure": edge.failure.outcome if edge.failure else None,
                "site": edge.failure.site if edge.failure else None,
                "status": labels.status(edge) if was_sought else labels.NOT_SOUGHT,
                "max_flaky_tokens": edge.max_flaky_length,
                "undecided_from_tokens": edge.undecided_from,
                "boots": edge.boot_count,
            }


EDGES = FrameSpec(
    "edges",
    "one ceiling of an arm at one memory setting",
    (
        *_SETTING_COLUMNS,
        _CEILING,
        Column("longest_served_tokens", COUNT, "The longest below every failure.", "tokens"),
        Column("fails_by_tokens", COUNT, "The shortest length known to fail.", "tokens"),
        Column("failure", TEXT, "The outcome of the probe that failed there."),
        _SITE,
        Column(
            "status",
            TEXT,
            "confirmed, seen on one boot, flaky, undecided, not narrowed down or not sought.",
        ),
        Column("max_flaky_tokens", COUNT, "The longest that got past a failure.", "tokens"),
        Column("undecided_from_tokens", COUNT, "Where two probes have timed out.", "tokens"),
        Column("boots", COUNT, "The boots that probed it."),
    ),
    _edge_rows,
)


def _probe_rows(run: CliffRun) -> Iterator[Row]:
    for result in setting_results(run.experiment, run.trials):
        for trial in result.trials:
            probes = probes_of(trial)
            for probe in probes:
                is_boot = probe.ceiling == ceilings.BOOT
                yield {
                    **_setting_cells(result),
                    "boot": trial.id,
                    "max_model_len_tokens": probes[0].tokens,
                    "ceiling": probe.ceiling,
                    "length_tokens": probe.tokens,
                    "outcome": probe.outcome,
                    "site": probe.site,
                    "reached_tokens": probe.reached,
                    "failed_by_tokens": probe.failed_by,
                    "duration_s": trial.boot_seconds if is_boot else probe.seconds,
                    "ttft_s": probe.first_token_seconds,
                    "cached_tokens": probe.cached_tokens,
                    "preemptions": probe.preemptions,
                    "cause": trial.cause if is_boot else probe.cause,
                }


PROBES = FrameSpec(
    "probes",
    "a boot or a request at one length",
    (
        *_SETTING_COLUMNS,
        BOOT,
        Column("max_model_len_tokens", COUNT, "The boot's max_model_len.", "tokens"),
        _CEILING,
        Column("length_tokens", COUNT, "The prompt's length, or a boot's max_model_len.", "tokens"),
        Column("outcome", TEXT, f"One of {', '.join(labels.OUTCOMES)}."),
        _SITE,
        Column("reached_tokens", COUNT, "How far a failed probe got without harm.", "tokens"),
        Column("failed_by_tokens", COUNT, "The length by which it had failed.", "tokens"),
        Column("duration_s", NUMBER, "The time that the boot or the whole probe took.", "s"),
        Column(
            "ttft_s",
            NUMBER,
            "Time to first token in the last repeat, of the slowest stream or a chat's last turn.",
            "s",
        ),
        Column("cached_tokens", COUNT, "Prompt tokens taken from the prefix cache.", "tokens"),
        Column("preemptions", COUNT, "Requests that vLLM preempted during the probe."),
        Column("cause", TEXT, "The error, if it failed."),
    ),
    _probe_rows,
)


def patch_count_rows(run: CliffRun) -> Iterator[Row]:
    """Yields how often each patch ran in each boot that gave it a chance to."""
    for trial in CLIFF.ok_in(run.trials):
        engaged_at_boot = trial.result.get("engaged_at_boot", {})
        was_probed = len(trial.result["probes"]) > 1
        for patch_id, count in trial.result.get("engaged", {}).items():
            patch = run.experiment.patch_info(patch_id)
            if patch.at_boot or was_probed:
                during_warm_up = 0 if patch.at_boot else engaged_at_boot.get(patch_id, 0)
                yield {
                    "arm": trial.arm,
                    "boot": trial.id,
                    "patch": patch_id,
                    "count": count - during_warm_up,
                    "counted": patch.counts,
                }


PATCH_COUNTS = FrameSpec(
    "patch_counts",
    "a patch in one boot of a cliff study",
    (
        ARM,
        BOOT,
        Column("patch", TEXT, "The patch's id."),
        Column(
            "count",
            COUNT,
            "How often it ran, up to the last probe that the server survived. The boot itself "
            "counts only for a patch that works at boot.",
        ),
        Column("counted", TEXT, "What the patch counts."),
    ),
    patch_count_rows,
)
