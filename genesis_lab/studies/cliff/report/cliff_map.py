"""The cliff's figure: for each setting what boots, what is served, and every probe."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import StrMethodFormatter

from genesis_lab.report import style
from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.report.style import BLUE, GREY, INK, ORANGE, VERMILION
from genesis_lab.studies.cliff.edges import Edge
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import (
    MemorySettingResult,
    in_order,
    setting_results,
)
from genesis_lab.studies.cliff.report import findings, labels
from genesis_lab.workloads.ceilings import BOOT, SERVED, TIMED_OUT, Probe

LIGHT_GREY, LIGHT_BLUE = "#e3e3e3", "#a6cee8"
BAR_HEIGHT = 0.62
# By legend entry, the marker and its colour.
MARKERS = {
    "booted": ("|", INK),
    "did not boot": ("<", GREY),
    "served": ("o", BLUE),
    "failed": ("X", VERMILION),
    "timed out": ("s", ORANGE),
}
# A setting's result, and one of its ceilings.
Row = tuple[MemorySettingResult, str]


def _legend_entry(probe: Probe) -> str:
    if probe.ceiling == BOOT:
        return "booted" if probe.outcome == SERVED else "did not boot"
    return {SERVED: "served", TIMED_OUT: "timed out"}.get(probe.outcome, "failed")


def _rows(runs: Sequence[CliffRun]) -> list[Row]:
    """Returns a row per run-time ceiling of each setting, or one for its boots if it has none."""
    results = [result for run in runs for result in setting_results(run.experiment, run.trials)]
    arms = list(dict.fromkeys(result.arm for result in results))
    return [
        (result, ceiling)
        for result in in_order(results, arms)
        for ceiling in result.run_time_edges or [BOOT]
    ]


def _row_names(rows: Sequence[Row]) -> list[str]:
    has_several_ceilings = len({ceiling for _, ceiling in rows} - {BOOT}) > 1
    names = []
    for result, ceiling in rows:
        name = f"{result.arm}, {labels.setting_label(result)}"
        names.append(textwrap.fill(f"{name}: {ceiling}" if has_several_ceilings else name, 30))
    return names


def _row_probes(result: MemorySettingResult, ceiling: str) -> list[Probe]:
    return [probe for boot in result.boots for probe in boot if probe.ceiling in (BOOT, ceiling)]


def _edge_caption(edge: Edge) -> str:
    parts = [f"{edge.longest_served:,}"] if edge.longest_served else []
    if edge.failure:
        outcome = labels.outcome_label(edge.failure)
        parts.append(f"then {outcome}" if parts else outcome)
    if labels.status(edge) != labels.CONFIRMED:
        parts.append(labels.status(edge))
    return textwrap.fill(", ".join(parts), 44)


def _draw_row(ax: Axes, y: int, result: MemorySettingResult, ceiling: str) -> None:
    edge = result.all_edges[ceiling]
    ax.barh(y, result.boot_edge.longest_served or 0, height=BAR_HEIGHT, color=LIGHT_GREY)
    if ceiling != BOOT:
        ax.barh(y, edge.longest_served or 0, height=BAR_HEIGHT, color=LIGHT_BLUE)
    for probe in _row_probes(result, ceiling):
        marker, colour = MARKERS[_legend_entry(probe)]
        if probe.failed_by and probe.failed_by < probe.tokens:
            ax.plot([probe.failed_by, probe.tokens], [y, y], ":", color=colour, linewidth=1)
        ax.plot(probe.tokens, y, marker, color=colour, markersize=16 if marker == "|" else 6)
    ax.text(
        1.01,
        y,
        _edge_caption(edge),
        color=VERMILION if edge.failure and ceiling != BOOT else INK,
        fontsize=9,
        transform=ax.get_yaxis_transform(),
        va="center",
    )


def _legend_handles(rows: Sequence[Row]) -> list[Patch | Line2D]:
    entries = {
        _legend_entry(probe) for result, ceiling in rows for probe in _row_probes(result, ceiling)
    }
    markers = [
        Line2D([], [], marker=marker, color=colour, linestyle="", label=entry)
        for entry, (marker, colour) in MARKERS.items()
        if entry in entries
    ]
    bars = [
        Patch(color=LIGHT_BLUE, label="longest prompt"),
        Patch(color=LIGHT_GREY, label="max_model_len"),
    ]
    return [*bars, *markers]


def _draw_rows(ax: Axes, rows: Sequence[Row]) -> None:
    for y, (result, ceiling) in enumerate(rows):
        _draw_row(ax, y, result, ceiling)
    ax.set_yticks(range(len(rows)), _row_names(rows))
    ax.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    ax.set_xlim(left=0)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel("Prompt length, or a boot's max_model_len (tokens)")
    if not rows:
        ax.set_xticks([])


def _footer(runs: Sequence[CliffRun]) -> str:
    notes = [*dict.fromkeys(map(provenance, runs)), caveat_sentence(*runs)]
    return " ".join([*notes, "A dotted line leads from a prompt back to where the server crashed."])


@style.styled
def draw(*runs: CliffRun, finding: str | None = None, ax: Axes | None = None) -> Figure:
    """Draws the runs' settings in one map. The title is `finding`, or the first run's headline."""
    rows = _rows(runs)
    handles = _legend_handles(rows)
    if ax is not None:
        _draw_rows(ax, rows)
        # The legend gets room inside the axes, since the place above them is for a title.
        ax.set_ylim(top=-0.6 - max(0.25 * len(rows), 0.6))
        ax.legend(handles=handles, loc="upper left", ncols=3, frameon=False, fontsize=8)
        return style.finish_in_axes(ax, caveat_sentence(*runs))
    figure = style.new_figure(2.3 + 0.46 * len(rows))
    ax = figure.add_subplot()
    _draw_rows(ax, rows)
    ax.legend(
        handles=handles,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=len(handles),
        frameon=False,
        columnspacing=1,
        handlelength=1.2,
        handletextpad=0.4,
    )
    return style.add_title_and_footer(figure, finding or findings.headline(runs[0]), _footer(runs))
