"""Writes docs/frames.md from the studies' declarations."""

from collections.abc import Iterable, Iterator

from genesis_lab.report.frames import COMMON_COLUMNS, Column, FrameSpec
from genesis_lab.studies import registry
from genesis_lab.studies.frames import RUNS
from scripts.recorded import ROOT

TARGET = ROOT / "docs" / "frames.md"
INTRODUCTION = """\
# Frames

These are the DataFrames of `run.frames`, of `load_frames` and of `genesis-lab frames`.
[Notebooks](notebooks.md#your-own-analysis) shows how to use them. A frame has the same columns
when it has no rows, and what a run did not record is missing. [`explore_patch`](explore.md) and
[`release`](release.md) describe their own further frames. `make figures` writes this page.

## Every study

Every frame starts with these columns.
"""


def _table(columns: Iterable[Column]) -> Iterator[str]:
    yield "| Column | Unit | Meaning |"
    yield "|---|---|---|"
    for column in columns:
        yield f"| `{column.name}` | {column.unit} | {column.meaning} |"
    yield ""


def _section(spec: FrameSpec) -> Iterator[str]:
    yield f"### `{spec.name}`\n"
    yield f"One row is {spec.row}.\n"
    yield from _table(spec.columns)


def page() -> str:
    lines = [INTRODUCTION, *_table(COMMON_COLUMNS), *_section(RUNS)]
    described: list[FrameSpec] = []
    for name in registry.STUDIES:
        lines.append(f"## {name.capitalize()}\n")
        specs = registry.find_study(name).frames
        if shared := [f"`{spec.name}`" for spec in specs if spec in described]:
            lines.append(f"It also has {' and '.join(shared)}, as above.\n")
        for spec in specs:
            if spec not in described:
                lines += _section(spec)
                described.append(spec)
    return "\n".join(lines)
