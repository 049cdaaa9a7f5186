"""The parts of an ablation's report that are words and tables."""

import json

import pandas as pd

from genesis_lab.report import blocks, failed_boots
from genesis_lab.report.blocks import Block, format_numbers, paragraph, table
from genesis_lab.report.provenance import caveats, join_with_and, provenance
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.servers.arms import Arm
from genesis_lab.server import options
from genesis_lab.studies.ablation import decisions, factors, perplexity, scores, tables
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import acceptance, findings, idle_patches, quality


def _arm_settings(arm: Arm) -> str:
    places = arm.model_dump(include={"python", "container", "url"}, exclude_none=True)
    request = {f"request.{name}": json.dumps(value) for name, value in arm.request.items()}
    settings = arm.engine | arm.env | request | places
    return " ".join(f"{name}={value}" for name, value in settings.items()) or "-"


def _arms_table(run: AblationRun) -> pd.DataFrame:
    experiment = run.experiment
    names = [
        f"{arm} (baseline)" if arm == experiment.baseline_arm else arm for arm in experiment.servers
    ]
    if experiment.design in ("screening", "blame"):
        mixes = [" + ".join(mix) or "-" for mix in experiment.mixes.values()]
        return pd.DataFrame({"arm": names, "factors": mixes})
    patches = [", ".join(ids) or "none" for ids in tables.installed_patches(run).values()]
    settings = [_arm_settings(arm) for arm in experiment.all_arms.values()]
    return pd.DataFrame({"arm": names, "patches": patches, "own settings": settings})


def setup(run: AblationRun) -> Block:
    experiment = run.experiment
    workloads = [
        f"{workload.name} ({workload.requests} x {'up to ' if workload.may_stop_early else ''}"
        f"{workload.output_tokens} tokens)"
        for workload in experiment.timed_workloads
    ]
    block = paragraph(experiment.title or "Ablation", "h3") + paragraph(provenance(run))
    if stand_ins := caveats(run):
        block += paragraph(f"This run rests on {join_with_and(stand_ins)}.")
    block += paragraph(f"Each boot answers: {join_with_and(workloads)}.")
    if shared_options := options.merge({}, experiment.engine):
        block += blocks.command_line(options.to_flags(shared_options))
    return block + table(_arms_table(run))


def answer(run: AblationRun) -> Block:
    return blocks.answer(findings.headline(run), findings.sentences(run))


def _measured_columns(rows: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    """Formats columns, given by heading as (name, format), leaving out any with no value."""
    formatted = {
        heading: format_numbers(rows[name], format_spec)
        for heading, (name, format_spec) in columns.items()
        if rows[name].notna().any()
    }
    return rows[["workload", "arm"]].assign(**formatted)


def speed(run: AblationRun) -> Block:
    rows = decisions.verdicts_with_metrics(run)
    worst_increases = perplexity.costs(run).groupby("arm")["increase"].max()
    rows["perplexity"] = rows["arm"].map(worst_increases)
    if not acceptance.has_both_sources(rows["context_share"]):
        rows["context_share"] = None
    columns = {
        "TTFT (s)": ("ttft_s", ".3f"),
        "wall (tok/s)": ("wall_tok_s", ".1f"),
        "decode (tok/s)": ("decode_tok_s", ".1f"),
        "acceptance length": ("acceptance_length", ".2f"),
        "accepted from context": ("context_share", ".0%"),
        "peak memory (GiB)": ("peak_gib", ".2f"),
        "KV cache (tokens)": ("cache_tokens", ",.0f"),
        "perplexity over uncompressed": ("perplexity", "+.1%"),
    }
    speeds = table(_measured_columns(rows, columns).assign(verdict=rows["verdict"]))
    return speeds if scores.scores(run).empty else speeds + _scores(run)


def _scores(run: AblationRun) -> Block:
    columns = {
        "time to an answer (s)": ("answer_s", ",.1f"),
        "tokens per answer": ("output_tokens", ",.0f"),
        "questions": ("questions", ","),
        "right": ("score", ".0%"),
        "cut off": ("cut_off", ","),
    }
    return table(_measured_columns(scores.scores(run), columns))


def more_speed(run: AblationRun) -> Block:
    rows = decisions.metrics(run).reset_index()
    columns = {
        "prefill (tok/s)": ("prefill_tok_s", ",.0f"),
        "all streams (tok/s)": ("total_tok_s", ".1f"),
        "variation": ("variation", ".1%"),
        "cache hits": ("cache_hit_rate", ".0%"),
        "loops": ("loops", ".0%"),
        "energy (J/token)": ("joules_per_token", ".2f"),
        "power limit (W)": ("power_limit_w", ".0f"),
    }
    frame = _measured_columns(rows, columns)
    by_position = [acceptance.by_position_text(rates) for rates in rows["acceptance_by_position"]]
    if any(by_position):
        frame["accepted by draft position"] = [rates or "-" for rates in by_position]
    return table(frame, "No boot has finished.")


def factor_effects(run: AblationRun) -> Block:
    rows = factors.effects(run)
    names = [" + ".join(r.factors) if r.kind != "bundle" else "all" for r in rows.itertuples()]
    ratios = {column: format_numbers(rows[column], ".3f") for column in ("ratio", "low", "high")}
    frame = rows[["workload", "kind"]].assign(factors=names, **ratios, verdict=rows["verdict"])
    return table(frame, "Only a factorial or a screening design splits a gain among its factors.")


def output(run: AblationRun) -> Block:
    rows = decisions.outputs(run).reset_index()
    frame = {
        "arm": rows["arm"],
        "boots": rows["boots"],
        "scored tokens": rows["scored_tokens"],
        "agreement": format_numbers(rows["agreement"], ".3f"),
        "mean regret (nats)": format_numbers(rows["regret_nats"], ".4f"),
    }
    if rows["distance"].notna().any():
        del frame["mean regret (nats)"]
        frame["distance (nats per token)"] = format_numbers(rows["distance"], ".4f")
        frame["stock's distance"] = format_numbers(rows["stock_distance"], ".4f")
        frame["limit"] = format_numbers(rows["limit"], ".4f")
    why = rows["why"].map(lambda why: "" if pd.isna(why) else f": {why}")
    checks = table(pd.DataFrame(frame | {"output": rows["output"] + why}))
    return checks if perplexity.costs(run).empty else checks + _perplexities(run)


def _perplexities(run: AblationRun) -> Block:
    rows = perplexity.costs(run)
    intervals = {
        "over uncompressed": perplexity.OVER_UNCOMPRESSED,
        "over the baseline": perplexity.OVER_BASELINE,
    }
    frame = rows[["text", "arm", "tokens"]].assign(
        perplexity=format_numbers(rows["perplexity"], ".3f")
    )
    for name, columns in intervals.items():
        frame[name] = [
            quality.format_increase(*row) for row in rows[columns].itertuples(index=False)
        ]
    return table(frame)


def receipts(run: AblationRun) -> Block:
    if not TIMING.ok_in(run.trials):
        why = "The boots failed" if run.trials else "No boot has finished"
        return paragraph(f"{why}, so there are no receipts.")
    counts = tables.engagement(run).groupby(["arm", "patch"], as_index=False)["count"].sum()
    meanings = counts["patch"].map(lambda patch: run.experiment.patch_info(patch).counts)
    counts = counts.assign(counted=meanings)
    applies = [idle_patches.applies_cell(run, row.arm, row.patch) for row in counts.itertuples()]
    if any(applies):
        counts = counts.assign(applies=applies)
    return table(counts, "No patch was installed.")


def flags(run: AblationRun) -> Block:
    return table(tables.flags(run), "No boot was flagged.")


def failures(run: AblationRun) -> Block:
    return table(failed_boots.failures(run), "No boot failed.")
