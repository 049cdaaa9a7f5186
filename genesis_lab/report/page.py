"""The parts of a report that a notebook shows. Users' text is escaped in every one."""

import html
import shlex
from dataclasses import dataclass

import pandas as pd

from genesis_lab.analysis import ablation, tables
from genesis_lab.catalogue.registry import find
from genesis_lab.report import findings
from genesis_lab.runs.experiment import Arm
from genesis_lab.runs.folder import Run
from genesis_lab.server import options


@dataclass(frozen=True, repr=False)
class Block:
    """Plain text for a terminal and for nbval, and HTML for a browser."""

    text: str
    markup: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{_no_mathematics(self.markup)}</div>'

    def __add__(self, other: "Block") -> "Block":
        return Block(f"{self.text}\n{other.text}", self.markup + other.markup)


def _no_mathematics(markup: str) -> str:
    # MathJax pairs dollar signs only within one run of text.
    return markup.replace("$", "<span>$</span>")


def _paragraph(text: str, tag: str = "p") -> Block:
    return Block(text, f"<{tag}>{html.escape(text)}</{tag}>")


def _table(frame: pd.DataFrame, if_empty: str = "") -> Block:
    if frame.empty:
        return _paragraph(if_empty)
    with pd.option_context("display.max_colwidth", None):
        return Block(frame.to_string(index=False), frame.to_html(index=False, border=0))


def _numbers(column: pd.Series, form: str) -> pd.Series:
    return column.map(lambda value: "-" if pd.isna(value) else format(value, form))


def _own_settings(arm: Arm) -> str:
    return " ".join(f"{key}={value}" for key, value in (arm.engine | arm.env).items()) or "-"


def setup(run: Run) -> Block:
    experiment = run.experiment
    shared = options.merged({}, experiment.engine)
    arms = pd.DataFrame(
        {
            "arm": name + (" (baseline)" if name == experiment.baseline_arm else ""),
            "patches": ", ".join(server.plan.settings) or "none",
            "own settings": _own_settings(experiment.arms.get(name, Arm())),
        }
        for name, server in experiment.servers.items()
    )
    work = [f"{w.name} ({w.requests} x {w.output_tokens} tokens)" for w in experiment.workloads]
    block = _paragraph(experiment.title or "Ablation", "h3") + _paragraph(findings.provenance(run))
    if caveats := findings.caveats(run):
        block += _paragraph(f"This run rests on {findings.listed(caveats)}.")
    block += _paragraph(f"Each boot answers: {findings.listed(work)}.")
    if shared:
        block += _paragraph(shlex.join(options.arguments(shared)), "pre")
    return block + _table(arms)


def answer(run: Run) -> Block:
    lines = findings.sentences(run)
    items = "".join(_paragraph(line, "li").markup for line in lines)
    details = Block("\n".join(f"- {line}" for line in lines), f"<ul>{items}</ul>")
    return _paragraph(f"{findings.headline(run)}.", "strong") + details


def speed(run: Run) -> Block:
    rows = ablation.verdicts(run).join(ablation.metrics(run), on=["workload", "arm"])
    frame = {
        "workload": rows["workload"],
        "arm": rows["arm"],
        "first token (s)": _numbers(rows["ttft_s"], ".3f"),
        "wall (tok/s)": _numbers(rows["wall_tok_s"], ".1f"),
        "decode (tok/s)": _numbers(rows["decode_tok_s"], ".1f"),
        "acceptance length": _numbers(rows["acceptance_length"], ".2f"),
        "peak memory (GiB)": _numbers(rows["peak_gib"], ".2f"),
        "verdict": rows["verdict"],
    }
    return _table(pd.DataFrame(frame))


def output(run: Run) -> Block:
    rows = ablation.outputs(run).reset_index()
    frame = {
        "arm": rows["arm"],
        "boots": rows["boots"],
        "scored tokens": rows["scored_tokens"],
        "agreement": _numbers(rows["agreement"], ".3f"),
        "mean regret (nats)": _numbers(rows["regret_nats"], ".4f"),
        "output": rows["output"] + rows["why"].map(lambda why: "" if pd.isna(why) else f": {why}"),
    }
    return _table(pd.DataFrame(frame))


def receipts(run: Run) -> Block:
    counts = tables.engagement(run).groupby(["arm", "patch"], as_index=False)["count"].sum()
    meanings = counts["patch"].map(lambda patch: find(patch).counts)
    return _table(counts.assign(of=meanings), "No patch was installed.")


def failures(run: Run) -> Block:
    return _table(tables.failures(run), "No boot failed.")
