"""The grid, two knobs at a time. A cell shows the best candidate over all the other knobs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.report import style
from genesis_lab.studies.tuning import candidates
from genesis_lab.studies.tuning import tables as analysis
from genesis_lab.studies.tuning.folder import Candidate, TuningRun
from genesis_lab.studies.tuning.report import findings

MOST_SHAPES, MOST_PANELS = 6, 4
# The colour scale ends this many times slower than the best.
SLOWEST = 4


def _cost(candidate: Candidate) -> float:
    return candidate.microseconds or candidate.registers or 0


def _cell(run: TuningRun, tried: Sequence[Candidate]) -> tuple[float, str]:
    """Its cost, and its label."""
    right = [candidate for candidate in tried if not candidate.cause]
    if not right:
        outcomes = [candidate.outcome for candidate in tried]
        return np.nan, max(outcomes, key=outcomes.count, default="").replace(" ", "\n")
    best = min(right, key=lambda c: (_cost(c), c.spill_bytes or 0))
    cost = _cost(best)
    digits = int(run.is_timed and cost < 100)
    return cost, f"{cost:.{digits}f}" + "*" * bool(best.spill_bytes)


def _panel(
    axes: Axes,
    run: TuningRun,
    tried: Sequence[Candidate],
    knobs: tuple[str | None, str],
    mark: Settings,
) -> None:
    down, across = knobs
    downs: list[Any] = run.plan.space[down] if down else [None]
    acrosses = run.plan.space[across]

    def members(y: Any, x: Any) -> list[Candidate]:
        return [c for c in tried if c.settings[across] == x and (not down or c.settings[down] == y)]

    cells = [[_cell(run, members(y, x)) for x in acrosses] for y in downs]
    best = min((_cost(c) for c in tried if not c.cause), default=1)
    norm = LogNorm(best, SLOWEST * best, clip=True) if run.is_timed else Normalize(32, 255, True)
    axes.imshow([[cost for cost, _ in row] for row in cells], "viridis_r", norm, aspect="auto")
    for y, row in enumerate(cells):
        for x, (cost, label) in enumerate(row):
            colour = style.GREY if np.isnan(cost) else "white" if norm(cost) > 0.45 else style.INK
            axes.text(x, y, label, ha="center", va="center", color=colour, fontsize=8)
            if mark.get(across) == acrosses[x] and (not down or mark.get(down) == downs[y]):
                frame = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, clip_on=False, zorder=3)
                axes.add_patch(frame).set(edgecolor=style.VERMILION, linewidth=2)
    axes.set_xticks(range(len(acrosses)), map(str, acrosses))
    axes.set_yticks(range(len(downs)), [str(y) if down else "" for y in downs])
    axes.set(xlabel=across, ylabel=down or "")
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)
    axes.label_outer()


@style.styled
def draw(run: TuningRun, numbers: Sequence[int] = ()) -> Figure | None:
    space = run.plan.space
    inside = [c for c in run.candidates.values() if candidates.inside(space, c.settings)]
    shapes = findings.chosen_shapes(run, numbers, (c.shape for c in inside), MOST_SHAPES)
    if not shapes:
        return None
    first, *others = [knob for knob in space if len(space[knob]) > 1] or list(space)[:1]
    pairs: list[tuple[str | None, str]] = [(first, knob) for knob in others[:MOST_PANELS]]
    depth = len(space[first]) if pairs else 1
    pairs = pairs or [(None, first)]
    marks = {c.shape: c.settings for c in inside if c.is_default and not run.is_timed}
    marks |= {result.shape: result.settings for result in analysis.results(run)}

    figure = style.new_figure(1.6 + len(shapes) * (0.55 + 0.32 * depth))
    widths = [len(space[across]) for _, across in pairs]
    grid = figure.subplots(len(shapes), len(pairs), squeeze=False, width_ratios=widths)
    for shape, row in zip(shapes, grid, strict=True):
        tried = [candidate for candidate in inside if candidate.shape == shape]
        for axes, pair in zip(row, pairs, strict=True):
            _panel(axes, run, tried, pair, marks.get(shape, {}))
        title = row[0].set_title(f"Shape {findings.shape_name(run, shape)}", loc="left")
        title.set(fontsize=10, fontweight="bold")

    if run.is_timed:
        context = run.plan.screening_context
        what = "Microseconds a call" + (f" at {context:,} tokens" if context else "")
        scale = f"yellow is the fastest, purple {SLOWEST} times slower or more. Frames: the winner"
    else:
        what, scale = "Registers a thread, not speed", "purple is the limit. Frames: the default"
    method = f"{what}, for the best setting of the other knobs; {scale}. A star: it spills."
    where = findings.provenance(run, len(shapes))
    return style.add_title_and_footer(figure, findings.headline(run), f"{method} {where}")
