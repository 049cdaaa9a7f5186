"""The parts of a tuning report that are words and tables."""

import os
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from genesis_lab.catalogue.tuning_table import PATH_VARIABLE
from genesis_lab.privacy import make_scrubber
from genesis_lab.report import blocks
from genesis_lab.report.blocks import Block, format_numbers, paragraph
from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.tuning import candidates, folder, table_file, tables
from genesis_lab.studies.tuning.folder import Candidate, TuningRun
from genesis_lab.studies.tuning.report import findings

CANDIDATES_PER_SHAPE = 5


def setup(run: TuningRun) -> Block:
    """Shows where the run was measured, its shapes, and the values of its knobs."""
    space = run.plan.space
    shapes = pd.DataFrame(run.plan.shapes)
    shapes.insert(0, "shape", range(1, len(shapes) + 1))
    knobs = [(knob, ", ".join(map(str, values))) for knob, values in space.items()]
    space_size = candidates.space_size(space)
    num_tried = min(space_size, run.experiment.max_candidates)
    return (
        paragraph(run.experiment.title or "Tuning", "h3")
        + paragraph(findings.provenance(run))
        + blocks.table(shapes)
        + paragraph(
            f"Each shape tries {num_tried} of {space_size} settings: {run.rig['search']}. "
            f"Every row of the output must be within {run.plan.tolerance:.1%} of the reference."
        )
        + blocks.table(pd.DataFrame(knobs, columns=["knob", "values"]))
    )


def answer(run: TuningRun) -> Block:
    return blocks.answer(findings.headline(run), findings.sentences(run))


def _candidates_frame(run: TuningRun) -> pd.DataFrame:
    frame = pd.DataFrame(map(asdict, run.candidates.values()))
    numbers = ("microseconds", "error", "registers", "spill_bytes", "shared_bytes")
    columns = ["shape", "settings", "is_default", "cause", *numbers]
    return frame.reindex(columns=columns).astype(dict.fromkeys(numbers, float))


def best_candidates(run: TuningRun) -> Block:
    """Shows each shape's fastest candidates, or without a GPU its leanest, and its default."""
    frame = _candidates_frame(run)
    order = ["microseconds"] if run.is_timed else ["spill_bytes", "registers", "shared_bytes"]
    passed = frame[frame["cause"].isna()].sort_values(["shape", *order], kind="stable")
    is_among_best = passed.groupby("shape").cumcount() < CANDIDATES_PER_SHAPE
    rows = passed[is_among_best | passed["is_default"]]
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
    """Shows the failed candidates, grouped by cause, and the rivals that could not be timed."""
    groups: dict[tuple[str, str], list[Candidate]] = {}
    for candidate in run.candidates.values():
        if candidate.cause:
            # The causes of these outcomes differ only in their numbers.
            is_one_group = candidate.outcome in (folder.TOO_LARGE, folder.WRONG)
            key = (candidate.outcome, "" if is_one_group else candidate.cause)
            groups.setdefault(key, []).append(candidate)
    rows = []
    for group in groups.values():
        first = group[0]
        rows.append(
            (first.outcome, len(group), findings.format_settings(first.settings), first.cause)
        )
    rival_failures = {
        failure for final in run.finals.values() for failure in final.rival_failures.items()
    }
    rows += [("rival not timed", 1, name, cause) for name, cause in sorted(rival_failures)]
    frame = pd.DataFrame(rows, columns=["outcome", "count", "the first", "its cause"])
    return blocks.table(frame, "No candidate failed.")


def table(run: TuningRun, installed_at: Path | None) -> Block:
    """Says where the winners were installed, or else how to use them."""
    count = len(tables.entries(run))
    if not count:
        return blocks.nothing_to_show("There is no table: only a final on a GPU picks a winner.")
    entries = f"{count} {'entry' if count == 1 else 'entries'} for {run.card['name']}"
    if installed_at:
        text = f"Wrote {entries} to {make_scrubber(os.environ)(str(installed_at))}."
    elif table_file.path(run).is_file():
        text = (
            f"The run gives {entries}. To use them, set `install`, or point {PATH_VARIABLE} at "
            "the table.json in its folder."
        )
    else:
        text = f"The run gives {entries}. To add them to your tuning table, set `install`."
    if run.plan.patches:
        text += (
            f" With {join_with_and(run.plan.patches)} on, a server reads its table when it boots."
        )
    return paragraph(text)
