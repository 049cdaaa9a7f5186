"""The parts of an ablation's report that are words and tables."""

import shlex

import pandas as pd

from genesis_lab.report import blocks, failed_boots
from genesis_lab.report.blocks import Block, format_numbers, paragraph, table
from genesis_lab.report.provenance import caveats, join_with_and, provenance
from genesis_lab.runs.servers.arms import Arm
from genesis_lab.server import options
from genesis_lab.studies.ablation import decisions, factors, perplexity, tables
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import findings, idle_patches, quality


def _own_settings(arm: Arm) -> str:
    places = arm.model_dump(include={"python", "container", "url"}, exclude_none=True)
    return " ".join(f"{k}={value}" for k, value in (arm.engine | arm.env | places).items()) or "-"


def setup(run: AblationRun) -> Block:
    experiment = run.experiment
    shared = options.merged({}, experiment.engine)
    arms = pd.DataFrame(
        {
            "arm": name + (" (baseline)" if name == experiment.baseline_arm else ""),
            "patches": ", ".join(tables.installed(run, name)) or "none",
            "own settings": _own_settings(experiment.all_arms[name]),
        }
        for name in experiment.servers
    )
    if experiment.design in ("screening", "blame"):
        mixes = [" + ".join(mix) or "-" for mix in experiment.mixes.values()]
        arms = arms[["arm"]].assign(factors=mixes)
    work = [
        f"{workload.name} ({workload.requests} x {workload.output_tokens} tokens)"
        for workload in experiment.timed_workloads
    ]
    block = paragraph(experiment.title or "Ablation", "h3") + paragraph(provenance(run))
    if rests_on := caveats(run):
        block += paragraph(f"This run rests on {join_with_and(rests_on)}.")
    block += paragraph(f"Each boot answers: {join_with_and(work)}.")
    if shared:
        block += paragraph(shlex.join(options.arguments(shared)), "pre")
    return block + table(arms)


def answer(run: AblationRun) -> Block:
    return blocks.answer(findings.headline(run), findings.sentences(run))


def speed(run: AblationRun) -> Block:
    rows = decisions.verdicts(run).join(decisions.metrics(run), on=["workload", "arm"])
    frame = {
        "workload": rows["workload"],
        "arm": rows["arm"],
        "first token (s)": format_numbers(rows["ttft_s"], ".3f"),
        "wall (tok/s)": format_numbers(rows["wall_tok_s"], ".1f"),
        "decode (tok/s)": format_numbers(rows["decode_tok_s"], ".1f"),
        "acceptance length": format_numbers(rows["acceptance_length"], ".2f"),
        "peak memory (GiB)": format_numbers(rows["peak_gib"], ".2f"),
        "verdict": rows["verdict"],
    }
    if not (costs := perplexity.costs(run)).empty:
        increases = costs.groupby("arm")["increase"].max()
        frame["perplexity over uncompressed"] = format_numbers(rows["arm"].map(increases), "+.1%")
    return table(pd.DataFrame(frame))


def more_speed(run: AblationRun) -> Block:
    """Without the columns that the run has nothing for."""
    rows = decisions.metrics(run).reset_index()
    columns = {
        "prefill (tok/s)": ("prefill_tok_s", ",.0f"),
        "all streams (tok/s)": ("total_tok_s", ".1f"),
        "variation": ("variation", ".1%"),
        "cache hits": ("cache_hit_rate", ".0%"),
        "loops": ("loops", ".0%"),
        "energy (J/token)": ("joules_a_token", ".2f"),
        "power limit (W)": ("watts", ".0f"),
    }
    frame = rows[["workload", "arm"]].assign(
        **{
            name: format_numbers(rows[k], form)
            for name, (k, form) in columns.items()
            if rows[k].notna().any()
        }
    )
    positions = [" ".join(f"{x:.2f}" for x in own if x == x) for own in rows["by_position"]]
    if any(positions):
        frame["accepted by draft position"] = [each or "-" for each in positions]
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
        frame["distance (nats a token)"] = format_numbers(rows["distance"], ".4f")
        frame["stock's distance"] = format_numbers(rows["stock_distance"], ".4f")
        frame["limit"] = format_numbers(rows["limit"], ".4f")
    why = rows["why"].map(lambda why: "" if pd.isna(why) else f": {why}")
    checks = table(pd.DataFrame(frame | {"output": rows["output"] + why}))
    return checks if perplexity.costs(run).empty else checks + _perplexities(run)


def _perplexities(run: AblationRun) -> Block:
    rows = perplexity.costs(run)
    intervals = {
        "over uncompressed": ["increase", "low", "high"],
        "over the baseline": ["over_baseline", "baseline_low", "baseline_high"],
    }
    frame = rows[["text", "arm", "tokens"]].assign(
        perplexity=format_numbers(rows["perplexity"], ".3f")
    )
    for name, columns in intervals.items():
        frame[name] = [quality.share(*row) for row in rows[columns].itertuples(index=False)]
    return table(frame)


def receipts(run: AblationRun) -> Block:
    counts = tables.engagement(run).groupby(["arm", "patch"], as_index=False)["count"].sum()
    meanings = counts["patch"].map(lambda patch: run.experiment.patch_info(patch).counts)
    counts = counts.assign(of=meanings)
    applies = [idle_patches.applies_cell(run, row.arm, row.patch) for row in counts.itertuples()]
    if any(applies):
        counts = counts.assign(applies=applies)
    return table(counts, "No patch was installed.")


def flags(run: AblationRun) -> Block:
    return table(tables.flags(run), "No boot was flagged.")


def failures(run: AblationRun) -> Block:
    return table(failed_boots.failures(run), "No boot failed.")
