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
    finish_in_axes,
    new_figure,
    styled,
)
from genesis_lab.runs.checks import output_check
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import findings, quality
from genesis_lab.studies.ablation.report.design_findings import ratio_text

COLOURS = {"faster": BLUE, "slower": VERMILION, "equivalent": GREEN, decisions.WRONG: VERMILION}
ROW_INCHES = 0.34
LABEL_WIDTH = 24


def _rows(run: AblationRun) -> pd.DataFrame:
    """Returns the verdicts, each with its speed, output check and cost."""
    rows = decisions.verdicts(run)
    rows = rows.join(decisions.metrics(run)["decode_tok_s"], on=["workload", "arm"])
    checks = decisions.output_checks(run)
    costs = {arm: quality.brief_cost(run, arm) for arm in run.experiment.servers}
    details = []
    for row in rows.itertuples():
        check = checks[row.arm].by_workload.get(row.workload) if row.arm in checks else None
        verdict = {"is_wrong": check and check.is_wrong, "cost": costs[row.arm]}
        details.append(decisions.check_numbers(check) | verdict)
    return with_positions(rows.join(pd.DataFrame(details)))


def with_positions(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds each row's `y`, with room for a heading above each workload."""
    return rows.assign(y=np.arange(len(rows)) + 1.2 * pd.factorize(rows["workload"])[0])


def _note(ax: Axes, x: float, y: float, text: str, **style: Any) -> None:
    ax.text(x, y, text, transform=ax.get_yaxis_transform(), va="center", **style)


def draw_speed(ax: Axes, rows: pd.DataFrame, label: str) -> None:
    ax.axvline(1, color=GREY, linewidth=0.8)
    for row in rows.itertuples():
        colour = COLOURS.get(row.verdict, GREY)
        words = row.verdict
        if pd.notna(row.ratio):
            ax.plot([row.low, row.high], [row.y] * 2, color=colour, linewidth=2)
            ax.plot(row.ratio, row.y, "o", color=colour)
            words = f"{ratio_text(row)}, {row.verdict}"
        elif row.verdict == decisions.BASELINE:
            ax.plot(1, row.y, "D", color=GREY, markersize=5)
        if pd.notna(row.decode_tok_s) and row.verdict != decisions.WRONG:
            decimals = 1 if row.decode_tok_s < 100 else 0
            words = f"{row.decode_tok_s:,.{decimals}f} tok/s, {words}"
        if pd.notna(cost := getattr(row, "cost", None)):
            words += f"\n{cost}"
        _note(ax, 1.02, row.y, words, color=colour, fontsize=9)

    ends = rows[["ratio", "low", "high"]].astype(float).stack().dropna().clip(1 / 30, 30)
    low = min([0.9, *ends / 1.05])
    high = max([1.1, *ends * 1.05])
    ax.set_xscale("log")
    ax.set_xlim(low, high)
    wide = LogLocator(subs=(1, 2, 3, 5) if high / low < 30 else (1, 3))
    ax.xaxis.set_major_locator(wide if high / low > 5 else MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}x"))
    ax.set_xlabel(label)


def _draw_agreement(ax: Axes, rows: pd.DataFrame, minimum: float) -> None:
    for row in rows.itertuples():
        if pd.isna(row.agreement):
            _note(ax, 0.02, row.y, decisions.UNCHECKED, color=GREY, fontsize=9)
            continue
        passed = row.agreement >= minimum
        ax.barh(row.y, row.agreement, height=0.62, color=GREEN if passed else VERMILION, alpha=0.4)
        words = f"{row.agreement:.1%}, {'right' if passed else 'wrong'}"
        _note(ax, 0.02, row.y, words, color=INK, fontsize=9)
    ax.axvline(minimum, color=INK, linewidth=0.8, linestyle="--")
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:.0%}"))
    ax.set_xticks([0, 0.5, 1])
    ax.set_xlabel(f"Tokens the reference agrees with\n(dashed: the {minimum:.0%} needed)")


def _draw_distance(ax: Axes, rows: pd.DataFrame) -> None:
    # The right half of the panel is left to the words.
    right_edge = 2.2 * rows["limit"].max()
    for row in rows.itertuples():
        if pd.isna(row.distance):
            _note(ax, 0.02, row.y, decisions.UNCHECKED, color=GREY, fontsize=9)
            continue
        colour, word = (VERMILION, "wrong") if row.is_wrong else (GREEN, "right")
        ax.barh(row.y, row.distance, height=0.62, color=colour, alpha=0.4)
        ax.plot(row.stock_distance, row.y, "o", color=GREY, markersize=4)
        ax.plot(row.limit, row.y, "|", color=INK, markersize=14)
        _note(ax, 0.98, row.y, f"{row.distance:.3f}, {word}", color=INK, fontsize=9, ha="right")
    ax.set_xlim(-0.02 * right_edge, right_edge)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set_xlabel("Distance from the uncompressed\nmodel (nats per token)")


def footer(run: AblationRun, rows: pd.DataFrame) -> str:
    checks = decisions.outputs(run)
    boots = sorted(set(checks["boots"]))
    count = f"{boots[0]} to {boots[-1]}" if len(boots) > 1 else str(boots[0])
    notes = [provenance(run), f"Boots per arm: {count}."]
    if rows["low"].notna().any():
        notes.append(f"Lines are simultaneous {1 - ALPHA:.0%} intervals.")
    if checks["distance"].notna().any():
        notes.append("Dots are stock's distance with the same cache, and ticks the limit.")
    if caveats := caveat_sentence(run):
        notes.append(caveats)
    if checks["agreement"].isna().all():
        notes.append("Output not checked.")
    return " ".join(notes)


def _row_label(arm: str) -> str:
    """Breaks a long name between its levels or words, and never inside one."""
    return textwrap.fill(arm, LABEL_WIDTH, break_long_words="=" not in arm)


def height_inches(rows: pd.DataFrame) -> float:
    lines = max(_row_label(arm).count("\n") + 1 for arm in rows["arm"])
    return float(1.7 + ROW_INCHES * max(1, 0.65 * lines) * (rows["y"].max() + 2))


def label_rows(ax: Axes, rows: pd.DataFrame) -> None:
    ax.set_ylim(rows["y"].max() + 0.6, -1.4)
    ax.set_yticks(rows["y"], [_row_label(arm) for arm in rows["arm"]])
    ax.tick_params(axis="y", length=0)
    for workload, top in rows.groupby("workload", sort=False)["y"].min().items():
        _note(ax, 0, top - 0.85, workload, fontweight="bold", backgroundcolor="white")


@styled
def draw(run: AblationRun, ax: Axes | None = None) -> Figure:
    """Draws the forest plot beside the output check, or the forest plot alone into `ax`."""
    rows = _rows(run)
    baseline = run.experiment.baseline_arm
    name = baseline if len(baseline) <= LABEL_WIDTH else "the baseline"
    speed_label = f"Decode speed against {name} (log scale)"
    if ax is not None:
        draw_speed(ax, rows, speed_label)
        label_rows(ax, rows)
        return finish_in_axes(ax, caveat_sentence(run))

    figure = new_figure(height_inches(rows))
    if rows["agreement"].notna().any():
        first_ax, speed_ax = figure.subplots(1, 2, sharey=True, width_ratios=[2, 3])
        if required := output_check.required_agreement(run.experiment, run.trials):
            _draw_agreement(first_ax, rows, required)
        else:
            _draw_distance(first_ax, rows)
    else:
        first_ax = speed_ax = figure.subplots()
    draw_speed(speed_ax, rows, speed_label)
    speed_ax.tick_params(axis="y", length=0)
    label_rows(first_ax, rows)
    return add_title_and_footer(figure, findings.speed_headline(run), footer(run, rows))
