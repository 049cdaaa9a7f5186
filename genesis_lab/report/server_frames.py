"""The frames that every study of servers has."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from genesis_lab.report import real_use_results
from genesis_lab.report.frames import COUNT, NUMBER, TEXT, Column, FrameSpec
from genesis_lab.runs.servers import sweep
from genesis_lab.runs.servers.run import ServerRun

ARM = Column("arm", TEXT, "The arm's name.")
BOOT = Column("boot", TEXT, "The boot's id within its run, which also names its trial and log.")
BOOT_COLUMNS = (
    ARM,
    BOOT,
    Column("kind", TEXT, "What the boot was for, such as timing, scoring or real use."),
    Column("round", COUNT, "The round, for a boot that is part of one."),
    Column("started", TEXT, "When the boot began, in ISO 8601."),
    Column("gpu", TEXT, "The GPU's name. Missing on a CPU."),
    Column("gpu_count", COUNT, "GPUs per server."),
    Column("outcome", TEXT, "ok, boot_failed or run_failed."),
    Column("cause", TEXT, "Why it failed."),
    Column("boot_s", NUMBER, "From launch until the server answered.", "s"),
)


def boot_rows(run: ServerRun[Any]) -> Iterator[dict[str, Any]]:
    for trial in run.trials:
        yield {
            "arm": trial.arm,
            "boot": trial.id,
            "kind": trial.kind,
            "round": trial.round,
            "started": trial.started,
            "gpu": trial.gpus[0] if trial.gpus else None,
            "gpu_count": len(trial.gpus),
            "outcome": trial.outcome,
            "cause": trial.cause,
            "boot_s": trial.boot_seconds,
        }


def level_rows(run: ServerRun[Any]) -> Iterator[dict[str, Any]]:
    for arm, (base_arm, levels) in run.experiment.swept_arms.items():
        for factor, level in levels.items():
            label = sweep.level_label(level)
            yield {
                "arm": arm,
                "base_arm": base_arm,
                "factor": factor,
                "level": label,
                "value": pd.to_numeric(label, errors="coerce"),
            }


LEVELS = FrameSpec(
    "levels",
    "an arm's level of one factor of a sweep",
    (
        ARM,
        Column(
            "base_arm", TEXT, "The entry of `patches` or `arms` that it was made from, or stock."
        ),
        Column("factor", TEXT, "The option, variable or request field."),
        Column("level", TEXT, "Its level, as text."),
        Column("value", NUMBER, "The level, if it is a number."),
    ),
    level_rows,
)
BOOTS = FrameSpec("boots", "a boot of a server", BOOT_COLUMNS, boot_rows)
REAL_USE = FrameSpec(
    "real_use",
    "a probe of real use, a score or a soak",
    (
        ARM,
        Column("probe", TEXT, "The probe's name, or score, or soak."),
        Column("result", TEXT, "passed, served, wrong answer, failed, skipped, or the score."),
        Column("detail", TEXT, "Its size, or why it failed."),
    ),
    real_use_results.results,
)
