"""A sweep's figure: decode speed against the level of one factor, with a line for the others'."""

import itertools
import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from genesis_lab.errors import unknown
from genesis_lab.report import style
from genesis_lab.report.provenance import caveat_sentence, join_with_and, provenance
from genesis_lab.runs.servers import sweep
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.ablation.experiment import AblationExperiment, AblationRun

COLOURS = (style.BLUE, style.VERMILION, style.GREEN, style.ORANGE, style.GREY)
MARKERS = "os^Dv<>P"
PANELS_PER_ROW = 2


def _numbers(levels: list[object]) -> pd.Series:
    return pd.to_numeric(pd.Series(map(sweep.level_label, levels)), errors="coerce")


def _choose_factor(experiment: AblationExperiment, name: str | None) -> str:
    """Returns the named factor, or by default the first whose levels are numbers."""
    factors = experiment.sweep
    if name is None:
        numeric = (factor for factor, levels in factors.items() if _numbers(levels).notna().all())
        return next(numeric, next(iter(factors)))
    for factor in factors:
        if name in (factor, sweep.factor_label(factor, factors)):
            return factor
    raise unknown("factor", str(name), factors)


def points(run: AblationRun, factor: str) -> pd.DataFrame:
    """Returns each arm's speed by workload, with the 95% interval of its boots' mean.

    An arm with wrong output has none, since its speed means nothing.
    """
    experiment = run.experiment
    checks = decisions.outputs(run)
    requests = tables.requests(run).dropna(subset="decode_tok_s")
    requests = requests[requests["arm"].isin(checks.index[checks["output"] != decisions.FAILED])]
    boots = decisions.geometric_means(requests, ["workload", "arm", "boot"])["decode_tok_s"]
    logs = np.log(boots).groupby(["workload", "arm"], sort=False).agg(["mean", "sem", "size"])
    half_width = logs["sem"] * stats.t.ppf(1 - ALPHA / 2, logs["size"] - 1)
    rows = pd.DataFrame(
        {
            "speed": np.exp(logs["mean"]),
            "low": np.exp(logs["mean"] - half_width),
            "high": np.exp(logs["mean"] + half_width),
        }
    ).reset_index()

    has_bases = bool(experiment.patches or experiment.arms)
    places = {}
    for arm, (base, levels) in experiment.swept_arms.items():
        others = {other: level for other, level in levels.items() if other != factor}
        line = sweep.arm_name(base if has_bases else None, others)
        places[arm] = {"line": line, "level": sweep.level_label(levels[factor])}
    return rows.join(pd.DataFrame.from_dict(places, orient="index"), on="arm")


def _draw_panel(
    ax: Axes, rows: pd.DataFrame, experiment: AblationExperiment, factor: str, lines: list[str]
) -> None:
    labels = [sweep.level_label(level) for level in experiment.sweep[factor]]
    numbers = _numbers(experiment.sweep[factor])
    is_numeric = numbers.notna().all()
    positions = dict(zip(labels, numbers if is_numeric else range(len(labels)), strict=True))
    looks = zip(lines, itertools.cycle(COLOURS), itertools.cycle(MARKERS), strict=False)
    for line, colour, marker in looks:
        on_line = rows[rows["line"] == line].assign(x=rows["level"].map(positions)).sort_values("x")
        ax.errorbar(
            on_line["x"],
            on_line["speed"],
            [on_line["speed"] - on_line["low"], on_line["high"] - on_line["speed"]],
            color=colour,
            marker=marker,
            # Levels that are no numbers have nothing between them.
            linestyle="-" if is_numeric else "",
            capsize=3,
            label=line,
        )
    ax.set_xticks(list(positions.values()), [textwrap.fill(label, 20) for label in labels])
    ax.set(xlabel=factor, ylabel="Decode speed (tok/s)")
    ax.margins(x=0.1)
    ax.set_ylim(0, 1.1 * min(rows[["speed", "high"]].max(axis=None), 2 * rows["speed"].max()))
    ax.grid(axis="y", linewidth=0.4, alpha=0.5)


def _finding(rows: pd.DataFrame) -> str:
    workload = rows["workload"].iloc[0]
    first = rows[rows["workload"] == workload]
    top = first.loc[first["speed"].idxmax()]
    return f"On {workload}, the fastest measured is {top.arm}, at {top.speed:,.1f} tok/s"


def _footer(run: AblationRun, rows: pd.DataFrame) -> str:
    notes = [provenance(run), caveat_sentence(run)]
    if rows["low"].notna().any():
        notes.append(f"Bars are each arm's own {1 - ALPHA:.0%} interval over its boots.")
    notes.append("The forest plot says which arms differ.")
    if missing := [arm for arm in run.experiment.servers if arm not in set(rows["arm"])]:
        notes.append(f"Left out, for wrong output or no boot: {join_with_and(missing)}.")
    return " ".join(filter(None, notes))


@style.styled
def draw(run: AblationRun, factor: str | None = None, ax: Axes | None = None) -> Figure | None:
    """Draws a panel per workload, or the first workload alone into `ax`. None without a speed."""
    experiment = run.experiment
    factor = _choose_factor(experiment, factor)
    rows = points(run, factor)
    if rows.empty:
        return None
    lines = list(rows["line"].unique())
    by_workload = list(rows.groupby("workload", sort=False))
    if ax is not None:
        _draw_panel(ax, by_workload[0][1], experiment, factor, lines)
        if any(lines):
            ax.legend(frameon=False, fontsize=8)
        return style.finish_in_axes(ax, caveat_sentence(run))

    columns = min(len(by_workload), PANELS_PER_ROW)
    depth = -(-len(by_workload) // columns)
    figure = style.new_figure(1.6 + 3.2 * depth)
    for position, (workload, panel_rows) in enumerate(by_workload, 1):
        panel = figure.add_subplot(depth, columns, position)
        _draw_panel(panel, panel_rows, experiment, factor, lines)
        panel.set_title(workload, loc="left", fontsize=10, fontweight="bold")
    if any(lines):
        handles, labels = figure.axes[0].get_legend_handles_labels()
        labels = [label.replace(", ", ",\n") for label in labels]
        figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize=8)
    return style.add_title_and_footer(figure, _finding(rows), _footer(run, rows))
