"""Speed against quality, for patches that trade one for the other."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure

from genesis_lab.analysis import ablation, real_use, tables
from genesis_lab.catalogue.registry import find
from genesis_lab.report.provenance import provenance, rests_on
from genesis_lab.report.style import BLUE, ORANGE, caption, sheet, styled
from genesis_lab.runs.folder import Run


def points(run: Run) -> pd.DataFrame:
    """One row an arm. Empty unless an arm is lossy or the user's command gave a score."""
    scores = pd.Series(real_use.scores(run), dtype=float)
    arms = pd.DataFrame(
        {
            "speed": ablation.geometric_means(tables.requests(run), ["arm"])["decode_tok_s"],
            "quality": scores if len(scores) else ablation.outputs(run)["agreement"],
        }
    ).dropna()
    is_lossy = [any(not find(p).exact for p in tables.installed(run, arm)) for arm in arms.index]
    return arms.assign(lossy=is_lossy) if any(is_lossy) or len(scores) else arms[:0]


@styled
def draw(run: Run) -> Figure:
    arms, figure = points(run), sheet(5)
    quality = "Your command's score" if real_use.scores(run) else "Tokens the reference agrees with"
    axes = figure.add_subplot(xlabel="Decode speed (tok/s)", ylabel=quality)
    for is_lossy, own in arms.groupby("lossy"):
        label, marker, colour = ("lossy", "s", ORANGE) if is_lossy else ("exact", "o", BLUE)
        axes.plot(own["speed"], own["quality"], marker, color=colour, label=label)
    for arm in arms.itertuples():
        place = arm.speed, arm.quality
        axes.annotate(textwrap.shorten(arm.Index, 32), place, (5, 5), textcoords="offset points")
    axes.margins(0.2)
    axes.set_xlim(0, 1.2 * arms["speed"].max())
    axes.legend(frameon=False)
    if not real_use.scores(run):
        axes.set_ylim(top=1.005)
    worst, best = arms["quality"].idxmin(), arms["quality"].idxmax()
    low, high = arms.loc[[worst, best], "quality"]
    finding = (
        f"Quality runs from {low:.4g} with {worst} to {high:.4g} with {best}"
        if low < high
        else f"Every arm has the same quality, {high:.4g}"
    )
    method = "Speed is the geometric mean over all requests; the verdicts say which differ."
    return caption(
        figure, finding, " ".join(filter(None, [provenance(run), rests_on(run), method]))
    )
