"""Error against speed for sparse values, from `data/sparse-values.json`."""

from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genesis_lab.report import style
from scripts import recorded

TOLERANCE = 5e-3


class Series(NamedTuple):
    rows: int
    label: str
    colour: str
    marker: str
    # Where its points' labels go, so that those of the two series do not collide.
    label_offset: tuple[int, int]
    label_alignment: str


SERIES = (
    Series(1, "PN26b, 1 row", style.BLUE, "o", label_offset=(-4, 7), label_alignment="right"),
    Series(4, "P67c, 4 rows", style.VERMILION, "s", label_offset=(4, -13), label_alignment="left"),
)


def _draw_series(ax: Axes, points: pd.DataFrame, series: Series) -> None:
    """Draws one point per threshold, with a bar from the layers' mean error to their worst."""
    errors = points["error"]
    speeds = points["speed"]
    bar_lengths = [0 * errors, points["worst"] - errors]
    ax.errorbar(errors, speeds, xerr=bar_lengths, linestyle="", color=series.colour, alpha=0.3)
    ax.plot(errors, speeds, color=series.colour, marker=series.marker, label=series.label)
    for threshold, point in points.iloc[1:].iterrows():
        ax.annotate(
            f"{threshold:g}: {point.skipped:.0%}",
            (point.error, point.speed),
            xytext=series.label_offset,
            textcoords="offset points",
            horizontalalignment=series.label_alignment,
            fontsize=8,
            color=series.colour,
        )


@style.styled
def draw() -> Figure:
    curve = recorded.sparse_curve()
    results, record = recorded.benchmark("sparse-values")
    figure = style.new_figure(4.8)
    ax = figure.add_subplot(
        xscale="log",
        xlabel="Relative error against the dense kernel (mean of the layers; bar to the worst)",
        ylabel="Speed, dense kernel = 1",
    )
    for series in SERIES:
        _draw_series(ax, curve.loc[series.rows], series)
    ax.axhline(1, color=style.INK, linewidth=0.8)
    ax.axvline(TOLERANCE, color=style.GREY, linestyle=":", label="the kernel's tolerance")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.margins(0.1)
    ax.legend(frameon=False, loc="upper left")
    best_speed = curve.loc[curve["error"] <= TOLERANCE, "speed"].max()
    finding = f"Within tolerance, skipping values runs at {best_speed:.2f}x the dense speed at best"
    method = (
        f"Labels give the threshold and the share of tiles skipped. {results['layer'].nunique()} "
        f"layers of {results['model'].iloc[0]} after {record['tokens']:,} tokens of real text, "
        f"{record['preset']}, {record['streams']} streams, {record['where']}"
    )
    return style.add_title_and_footer(figure, finding, method)
