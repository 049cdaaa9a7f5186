"""The ablation's figure: decode speed against the baseline, beside the output check."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.report.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    VERMILION,
    add_title_and_footer,
    new_figure,
    styled,
)
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation import decisions, output_check
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import findings, quality
from genesis_lab.studies.ablation.report.design_findings import interval

COLOURS = {"faster": BLUE, "slower": VERMILION, "equivalent": GREEN, decisions.WRONG: VERMILION}
ROW_INCHES = 0.34


def _rows(run: AblationRun) -> pd.DataFrame:
    """The verdicts with their speed, output check and cost."""
    rows = decisions.verdicts(run).join(
        decisions.metrics(run)["decode_tok_s"], on=["workload", "arm"]
    )
    checks, figures = decisions.output_checks(run), []
    for row in rows.itertuples():
        check = checks[row.arm].by_workload.get(row.workload) if row.arm in checks else None
        own = {"is_wrong": check and check.is_wrong, "cost": quality.brief_cost(run, row.arm)}
        figures.append(decisions.figures_of(check) | own)
    return stacked(rows.join(pd.DataFrame(figures)))


def stacked(rows: pd.DataFrame) -> pd.DataFrame:
    """With a height for each row, and room for a heading above each workload."""
    return rows.assign(y=np.arange(len(rows)) + 1.2 * pd.factorize(rows["workload"])[0])


def _note(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    axes.text(x, y, text, transform=axes.get_yaxis_transform(), va="center", **style)


def draw_speed(axes: Axes, rows: pd.DataFrame, label: str) -> None:
    axes.axvline(1, color=GREY, linewidth=0.8)
    for row in rows.itertuples():
        colour = COLOURS.get(row.verdict, GREY)
        words = row.verdict
        if pd.notna(row.ratio):
            axes.plot([row.low, row.high], [row.y] * 2, color=colour, linewidth=2)
            axes.plot(row.ratio, row.y, "o", color=colour)
            words = f"{interval(row)}, {row.verdict}"
        elif row.verdict == decisions.BASELINE:
            axes.plot(1, row.y, "D", color=GREY, markersize=5)
        if pd.notna(row.decode_tok_s) and row.verdict != decisions.WRONG:
            words = f"{row.decode_tok_s:,.{int(row.decode_tok_s < 100)}f} tok/s, {words}"
        if pd.notna(cost := getattr(row, "cost", None)):
            words += f"\n{cost}"
        _note(axes, 1.02, row.y, words, color=colour, fontsize=9)

    ends = rows[["ratio", "low", "high"]].astype(float).stack().dropna().clip(1 / 30, 30)
    low, high = min([0.9, *ends / 1.05]), max([1.1, *ends * 1.05])
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    wide = LogLocator(subs=(1, 2, 3, 5) if high / low < 30 else (1, 3))
    axes.xaxis.set_major_locator(wide if high / low > 5 else MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}x"))
    axes.set_xlabel(label)


def _draw_agreement(axes: Axes, rows: pd.DataFrame, minimum: float) -> None:
    for row in rows.itertuples():
        if pd.isna(row.agreement):
            _note(axes, 0.02, row.y, decisions.UNCHECKED, color=GREY, fontsize=9)
            continue
        passed = row.agreement >= minimum
        axes.barh(
            row.y, row.agreement, height=0.62, color=GREEN if passed else VERMILION, alpha=0.4
        )
        words = f"{row.agreement:.1%}, {'right' if passed else 'wrong'}"
        _note(axes, 0.02, row.y, words, color=INK, fontsize=9)
    axes.axvline(minimum, color=INK, linewidth=0.8, linestyle="--")
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:.0%}"))
    axes.set_xticks([0, 0.5, 1])
    axes.set_xlabel(f"Tokens the reference agrees with\n(dashed: the {minimum:.0%} needed)")


def _draw_distance(axes: Axes, rows: pd.DataFrame) -> None:
    # The right half of the panel is left to the words.
    right_edge = 2.2 * rows["limit"].max()
    for row in rows.itertuples():
        if pd.isna(row.distance):
            _note(axes, 0.02, row.y, decisions.UNCHECKED, color=GREY, fontsize=9)
            continue
        colour, word = (VERMILION, "wrong") if row.is_wrong else (GREEN, "right")
        axes.barh(row.y, row.distance, height=0.62, color=colour, alpha=0.4)
        axes.plot(row.stock_distance, row.y, "o", color=GREY, markersize=4)
        axes.plot(row.limit, row.y, "|", color=INK, markersize=14)
        _note(axes, 0.98, row.y, f"{row.distance:.3f}, {word}", color=INK, fontsize=9, ha="right")
    axes.set_xlim(-0.02 * right_edge, right_edge)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set_xlabel("Distance from the uncompressed\nmodel (nats a token)")


def footer(run: AblationRun, rows: pd.DataFrame) -> str:
    boots = sorted(set(decisions.outputs(run)["boots"]))
    count = f"{boots[0]} to {boots[-1]}" if len(boots) > 1 else str(boots[0])
    notes = [provenance(run), f"Boots an arm: {count}."]
    if rows["low"].notna().any():
        notes.append(f"Lines are simultaneous {1 - ALPHA:.0%} intervals.")
    if decisions.outputs(run)["distance"].notna().any():
        notes.append("Dots are stock's distance with the same cache, and ticks the limit.")
    if caveats := caveat_sentence(run):
        notes.append(caveats)
    if decisions.outputs(run)["agreement"].isna().all():
        notes.append("Output not checked.")
    return " ".join(notes)


def label_rows(axes: Axes, rows: pd.DataFrame) -> None:
    axes.set_ylim(rows["y"].max() + 0.6, -1.4)
    axes.set_yticks(rows["y"], [textwrap.fill(arm, 24) for arm in rows["arm"]])
    axes.tick_params(axis="y", length=0)
    for workload, top in rows.groupby("workload", sort=False)["y"].min().items():
        _note(axes, 0, top - 0.85, workload, fontweight="bold", backgroundcolor="white")


@styled
def draw(run: AblationRun) -> Figure:
    rows = _rows(run)
    depth = rows["y"].max() + 2
    figure = new_figure(1.7 + ROW_INCHES * depth)
    if rows["agreement"].notna().any():
        first, speed = figure.subplots(1, 2, sharey=True, width_ratios=[2, 3])
        if least := output_check.least_agreement(run.experiment, run.trials):
            _draw_agreement(first, rows, least)
        else:
            _draw_distance(first, rows)
    else:
        first = speed = figure.subplots()
    baseline = textwrap.shorten(run.experiment.baseline_arm, 24)
    draw_speed(speed, rows, f"Decode speed against {baseline} (log scale)")
    speed.tick_params(axis="y", length=0)
    label_rows(first, rows)
    return add_title_and_footer(figure, findings.headline(run), footer(run, rows))
