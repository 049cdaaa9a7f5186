"""A design's figure: each factor's share of the bundle's gain, and the interactions."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genesis_lab.report.provenance import caveat_sentence
from genesis_lab.report.style import (
    add_title_and_footer,
    figure_of,
    finish_in_axes,
    new_figure,
    styled,
)
from genesis_lab.stats.factors import BUNDLE, INTERACTION, REMOVAL
from genesis_lab.studies.ablation import factors
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import findings, forest


def _label(kind: str, names: tuple[str, ...]) -> str:
    if kind == BUNDLE:
        return "all together"
    return f"interaction: {' x '.join(names)}" if kind == INTERACTION else names[0]


@styled
def draw(run: AblationRun, ax: Axes | None = None) -> Figure:
    rows = factors.effects(run)
    # Of many pairs, only those that matter.
    is_quiet = (rows["kind"] == INTERACTION) & ~rows["verdict"].isin(["faster", "slower"])
    rows = rows[(rows["kind"] != REMOVAL) & ~is_quiet].assign(decode_tok_s=pd.NA)
    rows = forest.with_positions(rows.assign(arm=list(map(_label, rows["kind"], rows["factors"]))))
    target = ax or new_figure(forest.height_inches(rows)).subplots()
    forest.draw_speed(target, rows, "Decode speed with it, over without it (log scale)")
    forest.label_rows(target, rows)
    if ax is not None:
        return finish_in_axes(ax, caveat_sentence(run))
    how = "A factor's ratio is its share: its gain averaged over the orders of adding them all."
    footer = f"{forest.footer(run, rows)} {how}"
    return add_title_and_footer(figure_of(target), findings.speed_headline(run), footer)


def draw_by_factor_or_arm(run: AblationRun, ax: Axes | None = None) -> Figure:
    """Draws a screen that has estimates by factor, and any other run by arm."""
    has_screened = run.experiment.design == "screening" and not factors.effects(run).empty
    return draw(run, ax) if has_screened else forest.draw(run, ax)
