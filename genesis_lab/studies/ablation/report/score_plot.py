"""The time to an answer against the share of right answers, with a point for each arm."""

import itertools
import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from genesis_lab.report import point_labels, style
from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import score_findings
from genesis_lab.studies.ablation.report.sweep_plot import COLOURS, MARKERS

LABEL_WIDTH = 40


def _draw_points(ax: Axes, rows: pd.DataFrame) -> None:
    by_workload = rows.groupby("workload", sort=False)
    looks = zip(by_workload, itertools.cycle(COLOURS), itertools.cycle(MARKERS), strict=False)
    for (workload, arms), colour, marker in looks:
        seconds, score = arms["answer_s"], arms["score"]
        ax.errorbar(
            seconds,
            score,
            xerr=[seconds - arms["answer_low_s"], arms["answer_high_s"] - seconds],
            yerr=[score - arms["score_low"], arms["score_high"] - score],
            color=colour,
            marker=marker,
            linestyle="",
            elinewidth=0.7,
            ecolor=(colour, 0.4),
            label=workload,
        )
    ax.set(xlabel="Mean time to an answer (s)", ylabel="Right answers")
    ax.set_xlim(0, 1.3 * rows["answer_s"].max())
    ax.set_ylim(-0.05, 1.05)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if by_workload.ngroups > 1:
        ax.legend(frameon=False, fontsize=8)


def _label_points(ax: Axes, rows: pd.DataFrame) -> None:
    labels = [
        (textwrap.fill(row.arm, LABEL_WIDTH), row.answer_s, row.score) for row in rows.itertuples()
    ]
    point_labels.add(ax, labels)


def _footer(run: AblationRun) -> str:
    method = (
        f"Bars are each arm's own {1 - ALPHA:.0%} intervals: over its questions for the score, and "
        "over its boots for the time. An answer that was cut off counts as wrong."
    )
    return " ".join(filter(None, [provenance(run), caveat_sentence(run), method]))


@style.styled
def draw(run: AblationRun, ax: Axes | None = None) -> Figure | None:
    """Returns None if no arm has a score."""
    rows = score_findings.usable_scores(run)
    if rows.empty:
        return None
    if ax is None:
        figure = style.new_figure(5)
        ax = figure.subplots()
        _draw_points(ax, rows)
        style.add_title_and_footer(figure, score_findings.finding(rows), _footer(run))
    else:
        _draw_points(ax, rows)
        figure = style.finish_in_axes(ax, caveat_sentence(run))
    _label_points(ax, rows)
    return figure
