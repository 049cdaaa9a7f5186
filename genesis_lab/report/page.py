"""The parts of an ablation's report that are words and tables."""

import shlex

import pandas as pd

from genesis_lab.analysis import ablation, tables
from genesis_lab.catalogue.registry import find
from genesis_lab.report import blocks, findings
from genesis_lab.report.blocks import Block, numbers, paragraph, table
from genesis_lab.report.provenance import caveats, listed, provenance
from genesis_lab.runs.arms import Arm
from genesis_lab.runs.folder import Run
from genesis_lab.server import options


def _own_settings(arm: Arm) -> str:
    return " ".join(f"{key}={value}" for key, value in (arm.engine | arm.env).items()) or "-"


def setup(run: Run) -> Block:
    experiment = run.experiment
    shared = options.merged({}, experiment.engine)
    arms = pd.DataFrame(
        {
            "arm": name + (" (baseline)" if name == experiment.baseline_arm else ""),
            "patches": ", ".join(tables.installed(run, name)) or "none",
            "own settings": _own_settings(experiment.arms.get(name, Arm())),
        }
        for name in experiment.servers
    )
    work = [f"{w.name} ({w.requests} x {w.output_tokens} tokens)" for w in experiment.workloads]
    block = paragraph(experiment.title or "Ablation", "h3") + paragraph(provenance(run))
    if rests_on := caveats(run):
        block += paragraph(f"This run rests on {listed(rests_on)}.")
    block += paragraph(f"Each boot answers: {listed(work)}.")
    if shared:
        block += paragraph(shlex.join(options.arguments(shared)), "pre")
    return block + table(arms)


def answer(run: Run) -> Block:
    return blocks.answer(findings.headline(run), findings.sentences(run))


def speed(run: Run) -> Block:
    rows = ablation.verdicts(run).join(ablation.metrics(run), on=["workload", "arm"])
    frame = {
        "workload": rows["workload"],
        "arm": rows["arm"],
        "first token (s)": numbers(rows["ttft_s"], ".3f"),
        "wall (tok/s)": numbers(rows["wall_tok_s"], ".1f"),
        "decode (tok/s)": numbers(rows["decode_tok_s"], ".1f"),
        "acceptance length": numbers(rows["acceptance_length"], ".2f"),
        "peak memory (GiB)": numbers(rows["peak_gib"], ".2f"),
        "verdict": rows["verdict"],
    }
    return table(pd.DataFrame(frame))


def output(run: Run) -> Block:
    rows = ablation.outputs(run).reset_index()
    frame = {
        "arm": rows["arm"],
        "boots": rows["boots"],
        "scored tokens": rows["scored_tokens"],
        "agreement": numbers(rows["agreement"], ".3f"),
        "mean regret (nats)": numbers(rows["regret_nats"], ".4f"),
        "output": rows["output"] + rows["why"].map(lambda why: "" if pd.isna(why) else f": {why}"),
    }
    return table(pd.DataFrame(frame))


def receipts(run: Run) -> Block:
    counts = tables.engagement(run).groupby(["arm", "patch"], as_index=False)["count"].sum()
    meanings = counts["patch"].map(lambda patch: find(patch).counts)
    return table(counts.assign(of=meanings), "No patch was installed.")


def failures(run: Run) -> Block:
    return table(tables.failures(run), "No boot failed.")
