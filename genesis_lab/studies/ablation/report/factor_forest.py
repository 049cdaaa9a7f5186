"""A design's figure: each factor's share of the bundle's gain, and the interactions."""

import pandas as pd
from matplotlib.figure import Figure

from genesis_lab.report.style import add_title_and_footer, new_figure, styled
from genesis_lab.stats.factors import BUNDLE, INTERACTION, REMOVAL
from genesis_lab.studies.ablation import factors
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import findings, forest


def _label(kind: str, names: tuple[str, ...]) -> str:
    if kind == BUNDLE:
        return "all together"
    return f"interaction: {' x '.join(names)}" if kind == INTERACTION else names[0]


@styled
def draw(run: AblationRun) -> Figure:
    rows = factors.effects(run)
    # Of many pairs, only those that matter.
    is_quiet = (rows["kind"] == INTERACTION) & ~rows["verdict"].isin(["faster", "slower"])
    rows = rows[(rows["kind"] != REMOVAL) & ~is_quiet].assign(decode_tok_s=pd.NA)
    rows = forest.stacked(rows.assign(arm=list(map(_label, rows["kind"], rows["factors"]))))
    figure = new_figure(1.7 + forest.ROW_INCHES * (rows["y"].max() + 2))
    axes = figure.subplots()
    forest.draw_speed(axes, rows, "Decode speed with it, over without it (log scale)")
    forest.label_rows(axes, rows)
    how = "A factor's ratio is its share: its gain averaged over the orders of adding them all."
    return add_title_and_footer(figure, findings.headline(run), f"{forest.footer(run, rows)} {how}")


def or_by_arm(run: AblationRun) -> Figure:
    """Only a screen that has estimates is drawn by factor."""
    is_a_screen = run.experiment.design == "screening" and len(factors.effects(run))
    return draw(run) if is_a_screen else forest.draw(run)
