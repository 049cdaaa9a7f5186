"""An ablation's frames. Their names and columns are public."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from genesis_lab.report import server_frames
from genesis_lab.report.frames import COUNT, FLAG, NUMBER, TEXT, Column, FrameSpec
from genesis_lab.report.server_frames import ARM, BOOT
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.studies.ablation import decisions, factors, perplexity, scores, tables
from genesis_lab.studies.ablation.experiment import AblationRun

ROUND = Column("round", COUNT, "The round. Each boots every arm once.")
WORKLOAD = Column("workload", TEXT, "The workload's name.")
INTERVAL = (
    Column("low", NUMBER, "The lower end of its 95% interval. All of a run's hold together."),
    Column("high", NUMBER, "The upper end. Both are missing with one boot per arm."),
)


def _requests(run: AblationRun) -> pd.DataFrame:
    return tables.requests(run).rename(columns={"prompt": "prompt_digest"})


REQUESTS = FrameSpec(
    "requests",
    "a timed request",
    (
        ARM,
        BOOT,
        ROUND,
        WORKLOAD,
        Column("request", COUNT, "Its number within that boot's workload, from 1."),
        Column("prompt_digest", TEXT, "The same for the same prompt, in any arm or run."),
        Column("prompt_tokens", COUNT, "The prompt's length.", "tokens"),
        Column("output_tokens", COUNT, "The answer's length.", "tokens"),
        Column("ttft_s", NUMBER, "Time to first token (TTFT).", "s"),
        Column("prefill_tok_s", NUMBER, "The prompt's tokens over the TTFT.", "tok/s"),
        Column(
            "decode_tok_s", NUMBER, "The tokens after the first chunk, over their time.", "tok/s"
        ),
        Column("wall_tok_s", NUMBER, "All output tokens over the whole request.", "tok/s"),
        Column("wall_s", NUMBER, "From sending it until its last token.", "s"),
        Column("loops", FLAG, "Whether the answer ends in a repetition loop."),
        Column("recalled", FLAG, "For a needle, whether the answer holds its passphrase."),
        Column("correct", FLAG, "For `arithmetic`, whether it ended with the right number."),
        Column("cut_off", FLAG, "For `arithmetic`, whether it was stopped before its end."),
    ),
    _requests,
)


def _boots(run: AblationRun) -> Iterator[dict[str, Any]]:
    speeds = decisions.geometric_means(tables.requests(run), ["boot"])["decode_tok_s"]
    results = {trial.id: trial.result for trial in TIMING.ok_in(run.trials)}
    for row in server_frames.boot_rows(run):
        if result := results.get(row["boot"]):
            peak_bytes = result["peak_memory_bytes"]
            row["decode_tok_s"] = speeds.get(row["boot"])
            row["peak_memory_gib"] = peak_bytes and peak_bytes / 2**30
            row["cache_tokens"] = result.get("cache_tokens")
            row["power_limit_w"] = result.get("power_limit_watts")
            row["flags"] = "; ".join(result.get("flags", ())) or None
        yield row


BOOTS = FrameSpec(
    "boots",
    server_frames.BOOTS.row,
    (
        *server_frames.BOOT_COLUMNS,
        Column("decode_tok_s", NUMBER, "The geometric mean over all its timed requests.", "tok/s"),
        Column("peak_memory_gib", NUMBER, "On its fullest GPU, or resident on a CPU.", "GiB"),
        Column("cache_tokens", COUNT, "The capacity of its KV cache, as vLLM logs it.", "tokens"),
        Column("power_limit_w", NUMBER, "The power limit of its GPUs.", "W"),
        Column("flags", TEXT, "Reasons to doubt its timing, such as throttling."),
    ),
    _boots,
)


def _workloads(run: AblationRun) -> pd.DataFrame:
    rows = tables.workloads(run)
    return rows.assign(
        duration_s=rows["seconds"],
        accepted_from_drafter=rows["accepted"] - rows["accepted_from_context"],
        **decisions.rates(rows),
    )


WORKLOADS = FrameSpec(
    "workloads",
    "a workload on one boot",
    (
        ARM,
        BOOT,
        ROUND,
        WORKLOAD,
        Column("output_tokens", COUNT, "The tokens of all its answers.", "tokens"),
        Column("duration_s", NUMBER, "From its first request to its last answer.", "s"),
        Column("total_tok_s", NUMBER, "The throughput of all its streams.", "tok/s"),
        Column("drafts", COUNT, "The steps that verified drafts."),
        Column("accepted", COUNT, "The draft tokens that were accepted.", "tokens"),
        Column(
            "accepted_from_context",
            COUNT,
            "Those that GL8, n-gram or suffix lookup copied. Missing if the method is unknown.",
            "tokens",
        ),
        Column("accepted_from_drafter", COUNT, "The rest, which a model proposed.", "tokens"),
        Column("acceptance_length", NUMBER, "1 + accepted / drafts.", "tokens"),
        Column("cache_hit_rate", NUMBER, "The share of prompt tokens from the prefix cache."),
        Column("joules_per_token", NUMBER, "The GPUs' energy, prefill included.", "J/token"),
    ),
    _workloads,
)


def _effects(run: AblationRun) -> pd.DataFrame:
    return decisions.verdicts_with_metrics(run).assign(baseline=run.experiment.baseline_arm)


EFFECTS = FrameSpec(
    "effects",
    "an arm against the baseline, on one workload",
    (
        WORKLOAD,
        ARM,
        Column("baseline", TEXT, "The arm that it is compared with."),
        Column("decode_tok_s", NUMBER, "The geometric mean over its requests.", "tok/s"),
        Column("ratio", NUMBER, "Its decode speed over the baseline's, if it has a speed verdict."),
        *INTERVAL,
        Column("verdict", TEXT, "faster, slower, equivalent or undecided, or why there is none."),
    ),
    _effects,
)


def _factor_effects(run: AblationRun) -> pd.DataFrame:
    rows = factors.effects(run)
    return rows.assign(factors=[" + ".join(names) for names in rows["factors"]])


FACTOR_EFFECTS = FrameSpec(
    "factor_effects",
    "an effect of a factorial or screening design, on one workload",
    (
        WORKLOAD,
        Column("kind", TEXT, "share, interaction, bundle or removal."),
        Column("factors", TEXT, "The factors, with + between them."),
        Column("ratio", NUMBER, "The ratio of decode speeds."),
        *INTERVAL,
        Column("verdict", TEXT, "faster, slower, equivalent or undecided."),
    ),
    _factor_effects,
)


def _outputs(run: AblationRun) -> pd.DataFrame:
    names = {
        "why": "why_unchecked",
        "distance": "distance_nats",
        "stock_distance": "stock_distance_nats",
        "limit": "limit_nats",
    }
    return decisions.outputs(run).reset_index().rename(columns=names)


OUTPUTS = FrameSpec(
    "outputs",
    "an arm's output check",
    (
        ARM,
        Column("output", TEXT, "passed, failed or not checked."),
        Column("why_unchecked", TEXT, "Why it was not checked."),
        Column("scored_tokens", COUNT, "The tokens that a reference scored.", "tokens"),
        Column("agreement", NUMBER, "The share of them that stock with that cache chooses too."),
        Column("distance_nats", NUMBER, "Its distance from the uncompressed model.", "nats/token"),
        Column("stock_distance_nats", NUMBER, "Stock's, with the same cache.", "nats/token"),
        Column("limit_nats", NUMBER, "The distance beyond which it is wrong.", "nats/token"),
    ),
    _outputs,
)
PERPLEXITY = FrameSpec(
    "perplexity",
    "a text that an arm scored",
    (
        Column("text", TEXT, "The name of the perplexity workload."),
        ARM,
        Column("tokens", COUNT, "The tokens that were scored.", "tokens"),
        Column("perplexity", NUMBER, "The arm's perplexity on them."),
        Column("increase", NUMBER, "The increase over the uncompressed model, as a share."),
        Column("low", NUMBER, "The lower end of that increase's 95% interval."),
        Column("high", NUMBER, "The upper end."),
        Column("over_baseline", NUMBER, "The increase over the baseline arm, as a share."),
        Column("baseline_low", NUMBER, "The lower end of that increase's 95% interval."),
        Column("baseline_high", NUMBER, "The upper end."),
    ),
    perplexity.costs,
)
SCORES = FrameSpec(
    "scores",
    "an arm's answers to one `arithmetic` workload",
    (
        WORKLOAD,
        ARM,
        Column("questions", COUNT, "The questions of all its boots."),
        Column("correct", COUNT, "Those that it answered right."),
        Column(
            "cut_off", COUNT, "The answers that were stopped before their end, and so are wrong."
        ),
        Column("score", NUMBER, "correct / questions."),
        Column("score_low", NUMBER, "The lower end of its own 95% interval, by Wilson's method."),
        Column("score_high", NUMBER, "The upper end."),
        Column("answer_s", NUMBER, "The mean time from a request to its last token.", "s"),
        Column("answer_low_s", NUMBER, "The lower end of its own 95% interval over boots.", "s"),
        Column("answer_high_s", NUMBER, "The upper end. Both are missing with one boot.", "s"),
        Column("output_tokens", NUMBER, "An answer's mean length, thinking included.", "tokens"),
    ),
    scores.scores,
)
ENGAGEMENT = FrameSpec(
    "engagement",
    "a patch, in one workload of one boot",
    (
        ARM,
        BOOT,
        Column("workload", TEXT, f'Its name, or "{tables.THE_BOOT}" for work done while booting.'),
        Column("patch", TEXT, "The patch's id."),
        Column("count", COUNT, "How often its path ran. `genesis-lab explain` says what counts."),
    ),
    tables.engagement,
)

FRAMES = (
    REQUESTS,
    BOOTS,
    EFFECTS,
    WORKLOADS,
    OUTPUTS,
    PERPLEXITY,
    SCORES,
    FACTOR_EFFECTS,
    ENGAGEMENT,
    server_frames.LEVELS,
    server_frames.REAL_USE,
)
