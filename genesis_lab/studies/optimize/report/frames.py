"""The frames of a run of `optimize`."""

from collections.abc import Iterator
from typing import Any

from genesis_lab.report import server_frames
from genesis_lab.report.frames import COUNT, FLAG, NUMBER, TEXT, Column, FrameSpec
from genesis_lab.report.server_frames import ARM, BOOT
from genesis_lab.studies.optimize.outcomes import workload_speed
from genesis_lab.studies.optimize.report import words
from genesis_lab.studies.optimize.report.results import Results, decode_speed, first_token_seconds
from genesis_lab.studies.optimize.run import OptimizeRun

Rows = Iterator[dict[str, Any]]


def _config_rows(run: OptimizeRun) -> Rows:
    results = Results(run)
    gains = results.gains(results.yours)
    for config, found in results.configs.items():
        yield {
            "arm": found.name,
            "role": found.role,
            "changes": words.changed_choices(run, config),
            "timed_boots": found.boots,
            "output_tok_s": found.speed,
            **(gains[config]._asdict() if config in gains else {}),
            "kv_cache_tokens": found.cache_tokens,
            "passage_increase": found.quick_increase and found.quick_increase.value,
            "fault": found.fault and str(found.fault.kind),
            "cause": found.fault and found.fault.detail,
        }


def _choice_rows(run: OptimizeRun) -> Rows:
    for tried in run.journal.configs:
        changed = run.journal.space.changed_levels(tried.config)
        for choice, level in run.journal.space.levels(tried.config).items():
            yield {
                "arm": tried.name,
                "choice": choice,
                "level": level.label,
                "is_yours": choice not in changed,
                "is_lossy": level.is_lossy,
            }


def _timing_rows(run: OptimizeRun) -> Rows:
    for finished in Results(run).steps:
        for workload in finished.timed["workloads"] if finished.timed else ():
            yield {
                "arm": run.name_of(finished.step.config),
                "boot": finished.trials[0].id,
                "round": finished.step.round,
                "workload": workload["name"],
                "output_tok_s": workload_speed(workload),
                "decode_tok_s": decode_speed(workload),
                "ttft_s": first_token_seconds(workload),
            }


def _check_rows(run: OptimizeRun) -> Rows:
    for finished in Results(run).steps:
        for check in finished.checks:
            arm = run.name_of(finished.step.config)
            yield {"arm": arm, "check": check.name, "result": check.result, "detail": check.detail}


_SPEED = Column("output_tok_s", NUMBER, "Output tokens over the whole time, prefill too.", "tok/s")
CONFIGS = FrameSpec(
    "configs",
    "a config that was tried",
    (
        ARM,
        Column("role", TEXT, "winner, yours, simple (`recommended` added), finalist or tried."),
        Column("changes", TEXT, "The choices in which it differs from yours."),
        Column("timed_boots", COUNT, "Its boots that were timed."),
        Column("output_tok_s", NUMBER, "The geometric mean over boots and workloads.", "tok/s"),
        Column("ratio", NUMBER, "Its speed over yours, on the fresh boots of the confirmation."),
        Column("low", NUMBER, "The low end of that ratio's 95% interval."),
        Column("high", NUMBER, "The high end."),
        Column("kv_cache_tokens", COUNT, "The KV cache's size, as its server logged it.", "tokens"),
        Column("passage_increase", NUMBER, "Its perplexity on one passage over yours, less 1."),
        Column("fault", TEXT, "Why it cannot win."),
        Column("cause", TEXT, "The detail of that fault."),
    ),
    _config_rows,
)
CHOICES = FrameSpec(
    "choices",
    "a config's level of one choice",
    (
        ARM,
        Column("choice", TEXT, "patches, drafter, memory, or an option or variable."),
        Column("level", TEXT, "Its level, as text."),
        Column("is_yours", FLAG, "Whether your own config has that level."),
        Column("is_lossy", FLAG, "Whether it may cost quality that yours does not."),
    ),
    _choice_rows,
)
TIMINGS = FrameSpec(
    "timings",
    "a workload on one boot",
    (
        ARM,
        BOOT,
        Column("round", COUNT, "The round of the confirmation, or 0 in the search."),
        Column("workload", TEXT, "The workload's name."),
        _SPEED,
        Column("decode_tok_s", NUMBER, "One stream's speed after its first token.", "tok/s"),
        Column("ttft_s", NUMBER, "The mean time to first token.", "s"),
    ),
    _timing_rows,
)
CHECKS = FrameSpec(
    "checks",
    "a check of one config",
    (
        ARM,
        Column("check", TEXT, "Such as output, perplexity, full context, tool call or soak."),
        Column("result", TEXT, "passed, failed or not checked."),
        Column("detail", TEXT, "Its figures, or the reason."),
    ),
    _check_rows,
)
FRAMES = (CONFIGS, CHOICES, TIMINGS, CHECKS, server_frames.BOOTS)
