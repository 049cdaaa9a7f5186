"""The winner beside the default and the rivals: time, and the share of memory bandwidth."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from genesis_lab.report import style
from genesis_lab.studies.tuning import tables as analysis
from genesis_lab.studies.tuning.folder import TuningRun
from genesis_lab.studies.tuning.report import findings

MOST_PANELS, MOST_BARS, COLUMNS = 8, 16, 2
LOOKS = ((style.BLUE, "o"), (style.GREY, "x"), (style.VERMILION, "s"), (style.GREEN, "^"))
LEGEND: dict[str, Any] = {"fontsize": 8, "frameon": False}


def _looks(rows: pd.DataFrame) -> dict[str, tuple[str, str]]:
    names = dict.fromkeys([analysis.WINNER, analysis.DEFAULT, *rows["entrant"]])
    return dict(zip(names, itertools.cycle(LOOKS)))


def _spread(rows: pd.DataFrame) -> list[Any]:
    return [rows["value"] - rows["low"], rows["high"] - rows["value"]]


def _lines(axes: Axes, rows: pd.DataFrame, is_time: bool) -> None:
    for layer, (name, (colour, marker)) in enumerate(_looks(rows).items()):
        if len(own := rows[rows["entrant"] == name]):
            look: dict[str, Any] = {"color": colour, "marker": marker, "zorder": 10 - layer}
            axes.errorbar(own["context"], own["value"], _spread(own), label=name, **look)
    axes.set_xscale("log")
    contexts = sorted(set(rows["context"]))
    axes.set_xticks(contexts, [f"{context:,}" for context in contexts])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Context (tokens)")
    axes.grid(axis="y", linewidth=0.4, alpha=0.5)
    if is_time:
        own = rows[rows["entrant"] == analysis.WINNER]
        axes.plot(own["context"], own["floor"], ":", color=style.INK, label="memory floor")
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(0, max(100, rows["high"].max()))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))


def _bars(axes: Axes, run: TuningRun, rows: pd.DataFrame, shapes: list[int]) -> None:
    looks = {name: look for name, look in _looks(rows).items() if name in set(rows["entrant"])}
    height = 0.8 / len(looks)
    for place, (name, (colour, _)) in enumerate(looks.items()):
        own = rows[rows["entrant"] == name]
        y = own["shape"].map(shapes.index) - 0.4 + (place + 0.5) * height
        bars = axes.barh(y, own["value"], height, xerr=_spread(own), color=colour, label=name)
        axes.bar_label(bars, [f"{v:.1f} {name}" for v in own["value"]], padding=4, fontsize=8)
    names = [textwrap.fill(findings.shape_name(run, shape), 30) for shape in shapes]
    axes.set_yticks(range(len(shapes)), names)
    axes.tick_params(axis="y", length=0)
    axes.set(ylim=(len(shapes) - 0.5, -0.5), xlim=(0, 1.15 * rows["high"].max()))


def _draw(
    run: TuningRun, rows: pd.DataFrame, numbers: Sequence[int], unit: str
) -> tuple[Figure, int]:
    by_context = len(run.plan.contexts) > 1
    most = MOST_PANELS if by_context else MOST_BARS
    shapes = findings.chosen_shapes(run, numbers, rows["shape"], most) or [rows["shape"].min()]
    rows = rows[rows["shape"].isin(shapes)]
    if not by_context:
        figure = style.new_figure(1.9 + 0.22 * len(rows))
        _bars(figure.add_subplot(xlabel=unit), run, rows, shapes)
        return figure, len(shapes)
    columns = min(len(shapes), COLUMNS)
    depth = -(-len(shapes) // columns)
    figure = style.new_figure(1.6 + 2.9 * depth)
    for place, shape in enumerate(shapes, 1):
        first = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(depth, columns, place, sharey=first, ylabel=unit)
        _lines(axes, rows[rows["shape"] == shape], is_time="%" not in unit)
        title = textwrap.fill(f"Shape {findings.shape_name(run, shape)}", 55)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", **LEGEND)
    return figure, len(shapes)


def _method(run: TuningRun, shown: int) -> str:
    return (
        "Medians of interleaved graph replays, with the range of the rounds. Reading at the speed "
        f"of a large copy ({run.card['bytes_per_second'] / 1e9:,.0f} GB/s) gives the floor, and "
        f"100%. {findings.provenance(run, shown)}"
    )


@style.styled
def times(run: TuningRun, numbers: Sequence[int] = ()) -> Figure | None:
    if (rows := analysis.curves(run)).empty:
        return None
    figure, shown = _draw(run, rows.assign(value=rows["microseconds"]), numbers, "Time a call (µs)")
    return style.add_title_and_footer(figure, findings.rivalry(run), _method(run, shown))


@style.styled
def bandwidth(run: TuningRun, numbers: Sequence[int] = ()) -> Figure | None:
    if (rows := analysis.curves(run)).empty:
        return None
    ends = {"value": "microseconds", "low": "high", "high": "low"}
    rows = rows.assign(**{end: 100 * rows["floor"] / rows[time] for end, time in ends.items()})
    figure, shown = _draw(run, rows, numbers, "Memory bandwidth used (%)")
    shares = rows[rows["entrant"] == analysis.WINNER].groupby("shape")["value"].last()
    longest = run.plan.contexts[-1]
    finding = f"The winner uses {findings.span(shares, '.0f')}% of the memory bandwidth"
    finding += f" at {longest:,} tokens" if longest else ""
    return style.add_title_and_footer(figure, finding, _method(run, shown))
