"""The parts of a tuning report that are words and tables."""

import os
from pathlib import Path

import pandas as pd

from genesis_lab.catalogue.tuning_table import PATH_VARIABLE
from genesis_lab.privacy import scrubber
from genesis_lab.report import blocks
from genesis_lab.report.blocks import Block, format_numbers, paragraph
from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.tuning import candidates as search
from genesis_lab.studies.tuning import folder
from genesis_lab.studies.tuning import tables as analysis
from genesis_lab.studies.tuning.folder import TuningRun
from genesis_lab.studies.tuning.report import findings
from genesis_lab.studies.tuning.report.findings import spelt

SHOWN_A_SHAPE = 5


def setup(run: TuningRun) -> Block:
    space = run.plan.space
    knobs = {"knob": list(space), "values": [", ".join(map(str, v)) for v in space.values()]}
    shapes = pd.DataFrame(run.plan.shapes)
    shapes.insert(0, "shape", range(1, len(shapes) + 1))
    count = min(search.size(space), run.experiment.max_candidates)
    return (
        paragraph(run.experiment.title or "Tuning", "h3")
        + paragraph(findings.provenance(run))
        + blocks.table(shapes)
        + paragraph(
            f"Each shape tries {count} of {search.size(space)} settings: {run.rig['search']}. "
            f"Every row of the output must be within {run.plan.tolerance:.1%} of the reference."
        )
        + blocks.table(pd.DataFrame(knobs))
    )


def answer(run: TuningRun) -> Block:
    return blocks.answer(findings.headline(run), findings.sentences(run))


def nothing_to_draw(run: TuningRun) -> Block:
    if run.is_timed or not run.candidates:
        return paragraph("There is nothing to draw yet.")
    return paragraph("No GPU was used, so nothing was timed.")


def candidates(run: TuningRun) -> Block:
    frame = analysis.candidates(run)
    order = ["microseconds"] if run.is_timed else ["spill_bytes", "registers", "shared_bytes"]
    right = frame[frame["cause"].isna()].sort_values(["shape", *order], kind="stable")
    rows = right[(right.groupby("shape").cumcount() < SHOWN_A_SHAPE) | right["is_default"]]
    columns = {"shape": rows["shape"] + 1}
    for knob in run.plan.space:
        columns[knob] = rows["settings"].map(lambda settings, knob=knob: settings.get(knob, "-"))
    if run.is_timed:
        columns["µs"] = format_numbers(rows["microseconds"], ".1f")
    columns |= {
        "error": format_numbers(rows["error"], ".1e"),
        "registers": format_numbers(rows["registers"], ".0f"),
        "spills (B)": format_numbers(rows["spill_bytes"], ".0f"),
        "shared (KiB)": format_numbers(rows["shared_bytes"] / 1024, ".0f"),
        "": rows["is_default"].map({True: "default", False: ""}),
    }
    return blocks.table(pd.DataFrame(columns), "No candidate passed.")


def failures(run: TuningRun) -> Block:
    groups: dict[tuple[str, str], list[folder.Candidate]] = {}
    for candidate in run.candidates.values():
        if candidate.cause:
            # These differ only in their numbers.
            alike = candidate.outcome in (folder.TOO_LARGE, folder.WRONG)
            groups.setdefault((candidate.outcome, "" if alike else candidate.cause), []).append(
                candidate
            )
    rows = [(g[0].outcome, len(g), spelt(g[0].settings), g[0].cause) for g in groups.values()]
    absent = {pair for final in run.finals.values() for pair in final.absent.items()}
    rows += [("rival not timed", 1, name, cause) for name, cause in sorted(absent)]
    frame = pd.DataFrame(rows, columns=["outcome", "count", "the first", "its cause"])
    return blocks.table(frame, "No candidate failed.")


def table(run: TuningRun, installed: Path | None) -> Block:
    if not (count := len(analysis.entries(run))):
        return paragraph("There is no table: only a final on a GPU picks a winner.")
    what = f"{count} {'entry' if count == 1 else 'entries'} for {run.card['name']}"
    if installed:
        text = f"Wrote {what} to {scrubber(os.environ)(str(installed))}."
    else:
        text = (
            f"The run gives {what}. To use them, set `install`, or point {PATH_VARIABLE} at the "
            "table.json in its folder."
        )
    if run.plan.patches:
        text += (
            f" With {join_with_and(run.plan.patches)} on, a server reads its table when it boots."
        )
    return paragraph(text)
