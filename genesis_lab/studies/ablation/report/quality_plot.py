"""Speed against quality, for patches and caches that trade one for the other."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genesis_lab.report import point_labels, real_use_results
from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.report.style import (
    BLUE,
    ORANGE,
    add_title_and_footer,
    finish_in_axes,
    new_figure,
    styled,
)
from genesis_lab.server import precision
from genesis_lab.studies.ablation import decisions, perplexity, tables
from genesis_lab.studies.ablation.experiment import AblationRun

SCORE, AGREEMENT = "Your command's score", "Tokens the reference agrees with"
PERPLEXITY = "Perplexity (lower is better)"


def _quality_by_arm(run: AblationRun) -> tuple[str, pd.Series]:
    """Returns the best measure that the run has, and its value for each arm."""
    if scores := real_use_results.scores(run):
        return SCORE, pd.Series(scores, dtype=float)
    if not (costs := perplexity.costs(run)).empty:
        first_text = costs[costs["text"] == costs["text"].iloc[0]]
        return PERPLEXITY, first_text.set_index("arm")["perplexity"]
    return AGREEMENT, decisions.outputs(run)["agreement"]


def points(run: AblationRun) -> pd.DataFrame:
    """Returns a row per arm, or none without a lossy patch, a perplexity or a user's score."""
    measure, quality = _quality_by_arm(run)
    speed = decisions.geometric_means(tables.requests(run), ["arm"])["decode_tok_s"]
    arms = pd.DataFrame({"speed": speed, "quality": quality}).dropna()
    installed = tables.installed_patches(run)
    is_lossy = [
        any(not run.experiment.patch_info(patch).exact for patch in installed[arm])
        for arm in arms.index
    ]
    if measure == AGREEMENT and not any(is_lossy):
        return arms[:0]
    arms["lossy"] = is_lossy
    if measure == PERPLEXITY:
        servers = run.experiment.servers
        arms["lossy"] |= arms.index.map(lambda arm: precision.has_compressed_cache(servers[arm]))
        # The text is scored without the drafts that a fault may lie in.
        return arms[decisions.outputs(run).loc[arms.index, "output"] != decisions.FAILED]
    return arms


def _finding(arms: pd.DataFrame, measure: str) -> str:
    lowest = arms["quality"].idxmin()
    highest = arms["quality"].idxmax()
    low, high = arms.loc[[lowest, highest], "quality"]
    noun = "perplexity" if measure == PERPLEXITY else "quality"
    if low == high:
        return f"Every arm has the same {noun}, {high:.4g}"
    return f"{noun.capitalize()} runs from {low:.4g} with {lowest} to {high:.4g} with {highest}"


def _draw_points(ax: Axes, arms: pd.DataFrame, measure: str) -> None:
    ax.set(xlabel="Decode speed (tok/s)", ylabel=measure)
    for is_lossy, rows in arms.groupby("lossy"):
        label, marker, colour = ("lossy", "s", ORANGE) if is_lossy else ("exact", "o", BLUE)
        ax.plot(rows["speed"], rows["quality"], marker, color=colour, label=label)
    ax.margins(0.2)
    ax.set_xlim(0, 1.2 * arms["speed"].max())
    ax.legend(frameon=False, loc="upper left")
    if measure == AGREEMENT:
        ax.set_ylim(top=1.005)


def _label_points(ax: Axes, arms: pd.DataFrame) -> None:
    labels = [(textwrap.shorten(a.Index, 32), a.speed, a.quality) for a in arms.itertuples()]
    point_labels.add(ax, labels)


@styled
def draw(run: AblationRun, ax: Axes | None = None) -> Figure:
    arms = points(run)
    measure, _ = _quality_by_arm(run)
    if ax is not None:
        _draw_points(ax, arms, measure)
        figure = finish_in_axes(ax, caveat_sentence(run))
        _label_points(ax, arms)
        return figure
    figure = new_figure(5)
    ax = figure.subplots()
    _draw_points(ax, arms, measure)
    method = "Speed is the geometric mean over all requests; the verdicts say which differ."
    footer = " ".join(filter(None, [provenance(run), caveat_sentence(run), method]))
    add_title_and_footer(figure, _finding(arms, measure), footer)
    _label_points(ax, arms)
    return figure
