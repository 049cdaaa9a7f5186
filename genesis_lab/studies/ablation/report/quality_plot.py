"""Speed against quality, for patches and caches that trade one for the other."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure

from genesis_lab.report import real_use_results
from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.report.style import (
    BLUE,
    ORANGE,
    add_title_and_footer,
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


@styled
def draw(run: AblationRun) -> Figure:
    arms, figure, measure = points(run), new_figure(5), _quality_by_arm(run)[0]
    axes = figure.add_subplot(xlabel="Decode speed (tok/s)", ylabel=measure)
    for is_lossy, own in arms.groupby("lossy"):
        label, marker, colour = ("lossy", "s", ORANGE) if is_lossy else ("exact", "o", BLUE)
        axes.plot(own["speed"], own["quality"], marker, color=colour, label=label)
    for arm in arms.itertuples():
        place = arm.speed, arm.quality
        axes.annotate(textwrap.shorten(arm.Index, 32), place, (5, 5), textcoords="offset points")
    axes.margins(0.2)
    axes.set_xlim(0, 1.2 * arms["speed"].max())
    axes.legend(frameon=False)
    if measure == AGREEMENT:
        axes.set_ylim(top=1.005)
    lowest, highest = arms["quality"].idxmin(), arms["quality"].idxmax()
    low, high = arms.loc[[lowest, highest], "quality"]
    noun = "perplexity" if measure == PERPLEXITY else "quality"
    finding = (
        f"{noun.capitalize()} runs from {low:.4g} with {lowest} to {high:.4g} with {highest}"
        if low < high
        else f"Every arm has the same {noun}, {high:.4g}"
    )
    method = "Speed is the geometric mean over all requests; the verdicts say which differ."
    return add_title_and_footer(
        figure, finding, " ".join(filter(None, [provenance(run), caveat_sentence(run), method]))
    )
