"""The cliff's figure: for each setting what it admits, what it serves, and every probe."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import StrMethodFormatter

from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.report.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    VERMILION,
    add_title_and_footer,
    new_figure,
    styled,
)
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import MemorySettingResult, setting_results
from genesis_lab.studies.cliff.report import findings
from genesis_lab.studies.cliff.report.findings import outcome, setting, status
from genesis_lab.workloads.ceilings import BOOT, SERVED, TIMED_OUT, Probe

ADMITTED, SAFE = "#e3e3e3", "#a6cee8"
MARKS = {
    "booted": ("|", INK),
    "did not boot": ("<", GREY),
    "served": ("o", BLUE),
    "failed": ("X", VERMILION),
    "timed out": ("s", ORANGE),
}


def _kind(probe: Probe) -> str:
    if probe.ceiling == BOOT:
        return "booted" if probe.outcome == SERVED else "did not boot"
    return {SERVED: "served", TIMED_OUT: "timed out"}.get(probe.outcome, "failed")


def _draw_row(axes: Axes, y: int, ledge: MemorySettingResult, ceiling: str) -> set[str]:
    """Returns the kinds of mark that it used."""
    edge = ledge.edges.get(ceiling, ledge.admission)
    axes.barh(y, ledge.admission.low or 0, height=0.62, color=ADMITTED)
    if ceiling != BOOT:
        axes.barh(y, edge.low or 0, height=0.62, color=SAFE)
    shown = [p for boot in ledge.boots for p in boot if p.ceiling in (BOOT, ceiling)]
    for probe in shown:
        marker, colour = MARKS[_kind(probe)]
        if probe.failed_by and probe.failed_by < probe.tokens:
            axes.plot([probe.failed_by, probe.tokens], [y, y], ":", color=colour, linewidth=1)
        axes.plot(probe.tokens, y, marker, color=colour, markersize=16 if marker == "|" else 6)
    words = [f"{edge.low:,}"] if edge.low else []
    if edge.failure:
        words.append(f"then {outcome(edge.failure)}" if words else outcome(edge.failure))
    if status(edge) != "confirmed":
        words.append(status(edge).partition(":")[0])
    colour = VERMILION if edge.failure and ceiling != BOOT else INK
    place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center"}
    axes.text(1.01, y, textwrap.fill(", ".join(words), 44), color=colour, fontsize=9, **place)
    return set(map(_kind, shown))


def _footer(runs: Sequence[CliffRun]) -> str:
    notes = [*dict.fromkeys(map(provenance, runs)), caveat_sentence(*runs)]
    return " ".join([*notes, "A dotted line leads from a prompt back to where it died."])


@styled
def draw(*runs: CliffRun, finding: str | None = None) -> Figure:
    found = [ledge for run in runs for ledge in setting_results(run.experiment, run.trials)]
    arms = list(dict.fromkeys(ledge.arm for ledge in found))
    found.sort(key=lambda ledge: (arms.index(ledge.arm), ledge.setting or 0))
    rows = [(ledge, ceiling) for ledge in found for ceiling in ledge.edges or [BOOT]]
    figure = new_figure(2.3 + 0.46 * len(rows))
    axes, used = figure.subplots(), set[str]()
    for y, row in enumerate(rows):
        used |= _draw_row(axes, y, *row)
    several = len({ceiling for _, ceiling in rows} - {BOOT}) > 1
    names = (f"{one.arm}, {setting(one)}" + f": {ceiling}" * several for one, ceiling in rows)
    axes.set_yticks(range(len(rows)), [textwrap.fill(name, 30) for name in names])
    axes.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    axes.set_xlim(left=0)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel("Tokens")
    keys = [Patch(color=SAFE, label="serves"), Patch(color=ADMITTED, label="admits")]
    marks = [
        Line2D([], [], marker=marker, color=colour, linestyle="", label=kind)
        for kind, (marker, colour) in MARKS.items()
        if kind in used
    ]
    where: dict[str, Any] = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1),
        "ncols": 7,
        "frameon": False,
    }
    axes.legend(handles=[*keys, *marks], **where, columnspacing=1, handletextpad=0.4)
    return add_title_and_footer(figure, finding or findings.headline(runs[0]), _footer(runs))
