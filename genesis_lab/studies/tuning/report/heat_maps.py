"""Draws the grid, two knobs at a time. A cell shows the best candidate over all the other knobs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from genesis_lab.catalogue.kernel import Settings, Value
from genesis_lab.report import style
from genesis_lab.report.provenance import caveats_as_sentence
from genesis_lab.studies.tuning import candidates, tables
from genesis_lab.studies.tuning.folder import Candidate, TuningRun
from genesis_lab.studies.tuning.report import findings
from genesis_lab.studies.tuning.report.shape_selection import (
    ShapeNumbers,
    select_one_shape,
    select_shapes,
)

MAX_SHAPES = 6
MAX_PANELS_PER_SHAPE = 4
# The colour scale ends this many times slower than the best.
MAX_SLOWDOWN = 4


@dataclass(frozen=True)
class _KnobPair:
    """The knobs on a panel's axes. A grid that varies only one knob has none on the y axis."""

    x: str
    y: str | None


def _knob_pairs(run: TuningRun) -> list[_KnobPair]:
    """Pairs the first knob that varies with each of the next few."""
    space = run.plan.space
    varied = [knob for knob, values in space.items() if len(values) > 1]
    first, *others = varied or list(space)[:1]
    if not others:
        return [_KnobPair(x=first, y=None)]
    return [_KnobPair(x=knob, y=first) for knob in others[:MAX_PANELS_PER_SHAPE]]


def _y_values(run: TuningRun, knobs: _KnobPair) -> Sequence[Value | None]:
    return run.plan.space[knobs.y] if knobs.y else [None]


def _is_in_cell(settings: Settings, knobs: _KnobPair, x: Value, y: Value | None) -> bool:
    return settings.get(knobs.x) == x and (not knobs.y or settings.get(knobs.y) == y)


def _cost(candidate: Candidate) -> float:
    """Returns its microseconds, or its registers in a run without a GPU."""
    return candidate.microseconds or candidate.registers or 0


def _cost_and_label(run: TuningRun, in_cell: Sequence[Candidate]) -> tuple[float, str]:
    """Describes a cell's best candidate, or with NaN its commonest failure if none passed."""
    passed = [candidate for candidate in in_cell if not candidate.cause]
    if not passed:
        outcomes = [candidate.outcome for candidate in in_cell]
        return math.nan, max(outcomes, key=outcomes.count, default="").replace(" ", "\n")
    best = min(passed, key=lambda candidate: (_cost(candidate), candidate.spill_bytes or 0))
    cost = _cost(best)
    label = f"{cost:.1f}" if run.is_timed and cost < 100 else f"{cost:.0f}"
    return cost, f"{label}*" if best.spill_bytes else label


def _colour_scale(run: TuningRun, tried: Sequence[Candidate]) -> Normalize:
    if not run.is_timed:
        return Normalize(32, 255, clip=True)
    best = min((_cost(candidate) for candidate in tried if not candidate.cause), default=1)
    return LogNorm(best, MAX_SLOWDOWN * best, clip=True)


def _text_colour(cost: float, scale: Normalize) -> str:
    if math.isnan(cost):
        return style.GREY
    return "white" if scale(cost) > 0.45 else style.INK


def _in_grid(run: TuningRun, shape: int) -> list[Candidate]:
    return [
        candidate
        for candidate in run.tried(shape)
        if candidates.is_in_space(run.plan.space, candidate.settings)
    ]


def _outlined_settings(run: TuningRun, shape: int) -> Settings:
    """Returns the winner's settings, or the default's in a run without a GPU."""
    if run.is_timed:
        matches = (result.settings for result in tables.results(run) if result.shape == shape)
    else:
        matches = (candidate.settings for candidate in _in_grid(run, shape) if candidate.is_default)
    return next(matches, {})


def _draw_panel(ax: Axes, run: TuningRun, shape: int, knobs: _KnobPair) -> None:
    tried = _in_grid(run, shape)
    outlined = _outlined_settings(run, shape)
    scale = _colour_scale(run, tried)
    x_values = run.plan.space[knobs.x]
    y_values = _y_values(run, knobs)
    costs: list[list[float]] = [[] for _ in y_values]
    for row, y in enumerate(y_values):
        for column, x in enumerate(x_values):
            in_cell = [
                candidate for candidate in tried if _is_in_cell(candidate.settings, knobs, x, y)
            ]
            cost, label = _cost_and_label(run, in_cell)
            costs[row].append(cost)
            colour = _text_colour(cost, scale)
            ax.text(column, row, label, ha="center", va="center", color=colour, fontsize=8)
            if _is_in_cell(outlined, knobs, x, y):
                outline = Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False)
                outline.set(edgecolor=style.VERMILION, linewidth=2, zorder=3)
                ax.add_patch(outline)
    ax.imshow(costs, cmap="viridis_r", norm=scale, aspect="auto")
    ax.set_xticks(range(len(x_values)), [str(x) for x in x_values])
    ax.set_yticks(range(len(y_values)), [str(y) if knobs.y else "" for y in y_values])
    ax.set(xlabel=knobs.x, ylabel=knobs.y or "")
    ax.tick_params(length=0)
    ax.spines["bottom"].set_visible(False)


def _legend_text(run: TuningRun) -> str:
    if run.is_timed:
        quantity = "Microseconds per call"
        if context := run.plan.screening_context:
            quantity += f" at {context:,} tokens"
        colours = f"yellow is the fastest, purple {MAX_SLOWDOWN} times slower or more"
        outlined = "winner"
    else:
        quantity = "Registers per thread, not speed"
        colours = "purple is the limit"
        outlined = "default"
    return (
        f"{quantity}, for the best setting of the other knobs; {colours}. "
        f"The {outlined} is outlined, and a star marks register spills."
    )


def _draw_in_axes(ax: Axes, run: TuningRun, shape: int) -> Figure:
    _draw_panel(ax, run, shape, _knob_pairs(run)[0])
    # Nothing else in the axes says which shape it is, or what the cells hold.
    note = f"Shape {findings.shape_label(run, shape)}. {_legend_text(run)}"
    return style.finish_in_axes(ax, f"{note} {caveats_as_sentence(findings.caveats(run))}")


def _draw_figure(run: TuningRun, indices: Sequence[int]) -> Figure:
    pairs = _knob_pairs(run)
    row_inches = 0.55 + 0.32 * len(_y_values(run, pairs[0]))
    figure = style.new_figure(1.6 + len(indices) * row_inches)
    widths = [len(run.plan.space[knobs.x]) for knobs in pairs]
    grid = figure.subplots(len(indices), len(pairs), squeeze=False, width_ratios=widths)
    for shape, panels in zip(indices, grid, strict=True):
        for panel, knobs in zip(panels, pairs, strict=True):
            _draw_panel(panel, run, shape, knobs)
            panel.label_outer()
        title = f"Shape {findings.shape_label(run, shape)}"
        panels[0].set_title(title, loc="left", fontsize=10, fontweight="bold")
    method = f"{_legend_text(run)} {findings.provenance(run, len(indices))}"
    return style.add_title_and_footer(figure, findings.headline(run), method)


@style.styled
def draw(run: TuningRun, shapes: ShapeNumbers = (), ax: Axes | None = None) -> Figure | None:
    """Draws one row of panels per shape, or in `ax` the first panel of one shape.

    Returns None if no shape to be shown has a candidate.
    """
    available = [shape for shape in range(len(run.plan.shapes)) if _in_grid(run, shape)]
    if ax is None:
        indices = select_shapes(run, shapes, available, MAX_SHAPES)
        return _draw_figure(run, indices) if indices else None
    indices = select_one_shape(run, shapes, available)
    return _draw_in_axes(ax, run, indices[0]) if indices else None
