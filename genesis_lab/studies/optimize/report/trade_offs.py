"""Draws the speed of every config that was timed, against its context and its quality."""

from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from genesis_lab.report import point_labels, style
from genesis_lab.report.provenance import caveat_sentence
from genesis_lab.studies.optimize.report import findings
from genesis_lab.studies.optimize.report.results import (
    OWN,
    SIMPLE,
    WINNER,
    ConfigResult,
    Results,
)

FAILED, OTHER = "failed", "other"
# By kind of point: its marker, colour and words.
_LOOKS = {
    OWN: ("s", style.INK, "yours"),
    SIMPLE: ("D", style.BLUE, "yours with recommended"),
    WINNER: ("*", style.GREEN, "the winner"),
    OTHER: ("o", style.GREY, "tried"),
    FAILED: ("X", style.VERMILION, "failed a check"),
}
Point = tuple[ConfigResult, float]


def _kind(found: ConfigResult) -> str:
    if found.role in (OWN, WINNER):
        return found.role
    return FAILED if found.fault else found.role if found.role in _LOOKS else OTHER


def _points(results: Results, x_of: Callable[[ConfigResult], float | None]) -> list[Point]:
    pairs = ((found, x_of(found)) for found in results.configs.values() if found.speed)
    return [(found, x) for found, x in pairs if x is not None]


def _scatter(ax: Axes, results: Results, points: Sequence[Point]) -> None:
    for kind, (marker, colour, label) in _LOOKS.items():
        if own := [(x, found.speed) for found, x in points if _kind(found) == kind]:
            size, zorder = (170, 4) if kind == WINNER else (45, 3)
            xs, ys = zip(*own, strict=True)
            ax.scatter(xs, ys, size, colour, marker=marker, label=label, zorder=zorder)
    gains = results.gains(results.yours)
    for found, x in points:
        if (gain := gains.get(found.config)) and found.speed:
            low, high = (found.speed * end / gain.ratio for end in (gain.low, gain.high))
            ax.vlines(x, low, high, color=_LOOKS[_kind(found)][1], linewidth=1)
    fastest = max((found.speed or 0 for found, _ in points), default=1)
    ax.set_ylim(0, max(1.15 * fastest, ax.get_ylim()[1]))
    ax.margins(x=0.15)
    ax.grid(axis="y", color="0.9")


def _label(ax: Axes, points: Sequence[Point]) -> None:
    labels = [(found.name.removeprefix("config "), x, found.speed or 0) for found, x in points]
    point_labels.add(ax, labels)


def _draw_context(ax: Axes, results: Results) -> list[Point]:
    points = _points(results, lambda found: found.cache_tokens)
    needed = results.run.journal.needs.context
    ax.axvline(needed, color=style.ORANGE, linestyle="--", label=f"needed: {needed:,}")
    _scatter(ax, results, points)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.set(xlabel="Context that the KV cache holds (tokens)", ylabel="Output with prefill (tok/s)")
    ax.legend(loc="lower right", fontsize=8)
    return points


def _draw_quality(ax: Axes, results: Results) -> list[Point]:
    space = results.run.journal.space
    points = _points(
        results, lambda found: found.quick_increase.value if found.quick_increase else None
    )
    if points:
        allowed = results.run.experiment.quality / 100
        ax.axvline(allowed, color=style.ORANGE, linestyle="--")
        ax.set_xlim(
            min(x for _, x in points) - 0.005, max(allowed, *(x for _, x in points)) + 0.005
        )
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        ax.set_xlabel(f"Perplexity over yours, on one passage (allowed: {allowed:.1%})")
    else:
        points = _points(
            results,
            lambda found: sum(level.is_lossy for level in space.levels(found.config).values()),
        )
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set_xlabel("Lossy choices (their perplexity was not checked)")
    _scatter(ax, results, points)
    return points


@style.styled
def draw(results: Results, ax: Axes | None = None) -> Figure:
    """With `ax`, it draws only the speed against the context."""
    if ax:
        _label(ax, _draw_context(ax, results))
        return style.finish_in_axes(ax, caveat_sentence(results.run))
    figure = style.new_figure(5.2)
    left, right = figure.subplots(1, 2, sharey=True)
    by_context, by_quality = _draw_context(left, results), _draw_quality(right, results)
    method = (
        f"Numbers name configs; lines are 95% intervals against yours. {findings.method(results)}"
    )
    style.add_title_and_footer(figure, findings.headline(results), method)
    _label(left, by_context)
    _label(right, by_quality)
    return figure
