"""Labels the points of a scatter plot, clear of each other and of the points."""

import itertools
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from genesis_lab.report.style import GREY, figure_of

# Lengths are in typographic points.
MARKER_RADIUS = 4
GAP = 7
ROW_HEIGHT = 13
# Beside the point first, and then row by row above and below it. Right comes before left.
_OFFSETS = [
    (side * GAP * (2 if row else 1), row * ROW_HEIGHT)
    for row, side in itertools.product(sorted(range(-12, 13), key=abs), (1, -1))
]


def _move(label: Annotation, offset: tuple[int, int]) -> Bbox:
    """Puts the label at this offset from its point, and returns the box of its text."""
    label.xyann = offset
    label.set_horizontalalignment("left" if offset[0] > 0 else "right")
    return label.get_window_extent()


def _place(label: Annotation, frame: Bbox, taken: Sequence[Bbox]) -> Bbox:
    """Moves the label to the nearest free place, or else to the least crowded one."""
    collisions = {}
    for offset in _OFFSETS:
        box = _move(label, offset)
        is_inside = frame.contains(*box.min) and frame.contains(*box.max)
        collisions[offset] = box.count_overlaps(taken) + (not is_inside)
        if not collisions[offset]:
            break
    return _move(label, min(collisions, key=collisions.__getitem__))


def add(ax: Axes, labels: Sequence[tuple[str, float, float]]) -> None:
    """Writes each (text, x, y) by its point. Call it last, when limits and layout are settled."""
    figure = figure_of(ax)
    figure.draw_without_rendering()
    radius = MARKER_RADIUS * figure.dpi / 72
    centres = [ax.transData.transform((x, y)) for _, x, y in labels]
    taken = [Bbox([centre, centre]).padded(radius) for centre in centres]
    if legend := ax.get_legend():
        taken.append(legend.get_window_extent())
    for text, x, y in labels:
        label = ax.annotate(
            text, (x, y), (0, 0), textcoords="offset points", va="center", in_layout=False
        )
        taken.append(_place(label, ax.bbox, taken))
        if label.xyann[1]:
            line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.6, "shrinkB": MARKER_RADIUS}
            ax.annotate(
                "", (x, y), label.xyann, textcoords="offset points", arrowprops=line, zorder=1
            )
