"""Draws the winner beside the default and the rivals: time, and share of memory bandwidth."""

import itertools
import math
import statistics
import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from genesis_lab.report import style
from genesis_lab.report.provenance import caveats_as_sentence
from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.folder import TuningRun
from genesis_lab.studies.tuning.report import findings
from genesis_lab.studies.tuning.report.shape_selection import (
    ShapeNumbers,
    select_one_shape,
    select_shapes,
)

MAX_PANELS = 8
MAX_BAR_GROUPS = 16
PANELS_PER_ROW = 2
COLOURS_AND_MARKERS = (
    (style.BLUE, "o"),
    (style.GREY, "x"),
    (style.VERMILION, "s"),
    (style.GREEN, "^"),
)
TIME_LABEL = "Time per call (µs)"
BANDWIDTH_LABEL = "Memory bandwidth used (%)"


def _time_points(run: TuningRun) -> pd.DataFrame:
    """Returns the median and range of the rounds, per shape, series and context."""
    rows = [
        {
            "shape": result.shape,
            "series": name,
            "context": context,
            "median": statistics.median(times_us),
            "low": min(times_us),
            "high": max(times_us),
            "floor_us": tables.memory_floor_us(run, bytes_read),
        }
        for result in tables.results(run)
        for name, finalist in ({tables.WINNER: result.winner} | result.baselines).items()
        for context, bytes_read, times_us in zip(
            run.plan.contexts, finalist.bytes_read, finalist.microseconds, strict=True
        )
    ]
    columns = ["shape", "series", "context", "median", "low", "high", "floor_us"]
    return pd.DataFrame(rows, columns=columns)


def _bandwidth_points(run: TuningRun) -> pd.DataFrame:
    """Returns the same points in percent of the bandwidth. The longest time is the lowest."""
    points = _time_points(run)
    return points.assign(
        median=100 * points["floor_us"] / points["median"],
        low=100 * points["floor_us"] / points["high"],
        high=100 * points["floor_us"] / points["low"],
    )


def _series_styles(points: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """Returns a colour and a marker per series. The winner and the default always keep theirs."""
    names = dict.fromkeys([tables.WINNER, tables.DEFAULT, *points["series"]])
    styles = zip(names, itertools.cycle(COLOURS_AND_MARKERS))
    return {name: pair for name, pair in styles if name in set(points["series"])}


def _error_bars(points: pd.DataFrame) -> list[pd.Series]:
    return [points["median"] - points["low"], points["high"] - points["median"]]


def _draw_lines(ax: Axes, points: pd.DataFrame, axis_label: str) -> None:
    """Draws one shape's series against the context."""
    for position, (name, (colour, marker)) in enumerate(_series_styles(points).items()):
        series = points[points["series"] == name]
        ax.errorbar(
            series["context"],
            series["median"],
            _error_bars(series),
            label=name,
            color=colour,
            marker=marker,
            zorder=10 - position,
        )
    ax.set_xscale("log")
    contexts = sorted(set(points["context"]))
    ax.set_xticks(contexts, [f"{context:,}" for context in contexts])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlabel="Context (tokens)", ylabel=axis_label)
    ax.grid(axis="y", linewidth=0.4, alpha=0.5)
    if axis_label == TIME_LABEL:
        winner = points[points["series"] == tables.WINNER]
        ax.plot(winner["context"], winner["floor_us"], ":", color=style.INK, label="memory floor")
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.yaxis.set_minor_locator(NullLocator())
    else:
        ax.set_ylim(0, max(100, points["high"].max()))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))


def _draw_bars(ax: Axes, run: TuningRun, points: pd.DataFrame, axis_label: str) -> None:
    """Draws one group of bars per shape, for a run with a single context."""
    shapes = sorted(set(points["shape"]))
    styles = _series_styles(points)
    height = 0.8 / len(styles)
    for position, (name, (colour, _)) in enumerate(styles.items()):
        series = points[points["series"] == name]
        y = series["shape"].map(shapes.index) - 0.4 + (position + 0.5) * height
        bars = ax.barh(
            y, series["median"], height, xerr=_error_bars(series), color=colour, label=name
        )
        labels = [f"{median:.1f} {name}" for median in series["median"]]
        ax.bar_label(bars, labels, padding=4, fontsize=8)
    shape_labels = [textwrap.fill(findings.shape_label(run, shape), 30) for shape in shapes]
    ax.set_yticks(range(len(shapes)), shape_labels)
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel=axis_label, xlim=(0, 1.15 * points["high"].max()), ylim=(len(shapes) - 0.5, -0.5))


def _line_panels(run: TuningRun, points: pd.DataFrame, axis_label: str) -> Figure:
    """Returns a figure with one panel of lines per shape."""
    shapes = sorted(set(points["shape"]))
    num_columns = min(len(shapes), PANELS_PER_ROW)
    num_rows = math.ceil(len(shapes) / num_columns)
    figure = style.new_figure(1.6 + 2.9 * num_rows)
    for position, shape in enumerate(shapes, 1):
        first_ax = figure.axes[0] if figure.axes else None
        ax = figure.add_subplot(num_rows, num_columns, position, sharey=first_ax)
        _draw_lines(ax, points[points["shape"] == shape], axis_label)
        title = textwrap.fill(f"Shape {findings.shape_label(run, shape)}", 55)
        ax.set_title(title, loc="left", fontsize=10, fontweight="bold")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", fontsize=8, frameon=False)
    return figure


def _has_several_contexts(run: TuningRun) -> bool:
    return len(run.plan.contexts) > 1


def _select_points(
    run: TuningRun, points: pd.DataFrame, shapes: ShapeNumbers, ax: Axes | None
) -> pd.DataFrame:
    if not _has_several_contexts(run):
        indices = select_shapes(run, shapes, points["shape"], MAX_BAR_GROUPS)
    elif ax is None:
        indices = select_shapes(run, shapes, points["shape"], MAX_PANELS)
    else:
        indices = select_one_shape(run, shapes, points["shape"])
    return points[points["shape"].isin(indices)]


def _draw_in_axes(ax: Axes, run: TuningRun, points: pd.DataFrame, axis_label: str) -> Figure:
    if _has_several_contexts(run):
        _draw_lines(ax, points, axis_label)
        title = textwrap.fill(f"Shape {findings.shape_label(run, points['shape'].iloc[0])}", 40)
        ax.legend(title=title, alignment="left", fontsize=8, title_fontsize=8, frameon=False)
    else:
        _draw_bars(ax, run, points, axis_label)
    return style.finish_in_axes(ax, caveats_as_sentence(findings.caveats(run)))


def _draw_figure(run: TuningRun, points: pd.DataFrame, axis_label: str, finding: str) -> Figure:
    if _has_several_contexts(run):
        figure = _line_panels(run, points, axis_label)
    else:
        figure = style.new_figure(1.9 + 0.22 * len(points))
        _draw_bars(figure.add_subplot(), run, points, axis_label)
    method = (
        "Medians of interleaved graph replays, with the range of the rounds. Reading at the speed "
        f"of a large copy ({run.card['bytes_per_second'] / 1e9:,.0f} GB/s) gives the floor, and "
        f"100%. {findings.provenance(run, points['shape'].nunique())}"
    )
    return style.add_title_and_footer(figure, finding, method)


@style.styled
def times(run: TuningRun, shapes: ShapeNumbers = (), ax: Axes | None = None) -> Figure | None:
    """Draws the time per call. Returns None if no shape to be shown has a winner."""
    points = _select_points(run, _time_points(run), shapes, ax)
    if points.empty:
        return None
    if ax is not None:
        return _draw_in_axes(ax, run, points, TIME_LABEL)
    return _draw_figure(run, points, TIME_LABEL, findings.speedup_over_rivals(run))


@style.styled
def bandwidth(run: TuningRun, shapes: ShapeNumbers = (), ax: Axes | None = None) -> Figure | None:
    """Draws the share of memory bandwidth. Returns None if no shape to be shown has a winner."""
    all_points = _bandwidth_points(run)
    points = _select_points(run, all_points, shapes, ax)
    if points.empty:
        return None
    if ax is not None:
        return _draw_in_axes(ax, run, points, BANDWIDTH_LABEL)
    winners = all_points[all_points["series"] == tables.WINNER]
    at_longest_context = winners.groupby("shape")["median"].last()
    percent = findings.format_range(at_longest_context, ".0f")
    finding = f"The winner uses {percent}% of the memory bandwidth"
    if longest_context := run.plan.contexts[-1]:
        finding += f" at {longest_context:,} tokens"
    return _draw_figure(run, points, BANDWIDTH_LABEL, finding)
