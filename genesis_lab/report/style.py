"""How every figure looks, and how it is saved and shown."""

import base64
import io
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette. Every colour is backed by a word.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
GREY, INK = "#707070", "#1a1a1a"
WIDTH_INCHES = 10.5
_STYLE = {
    "font.size": 10,
    # Names are the user's text: a dollar sign is not mathematics.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "svg.hashsalt": "genesis-lab",
}
styled = matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


class NotebookFigure(Figure):
    """A Matplotlib figure that a notebook shows without pyplot."""

    @styled
    def savefig(self, fname: Any, **options: Any) -> None:
        super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        return _png(self)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def new_figure(height_inches: float) -> Figure:
    figure = NotebookFigure((WIDTH_INCHES, height_inches), dpi=110, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)  # type: ignore[call-arg, union-attr]
    return figure


def figure_of(ax: Axes) -> Figure:
    """Returns the whole figure, also for axes in a subfigure."""
    figure = ax.figure
    return figure if isinstance(figure, Figure) else figure.figure


def _set_footer(figure: Figure, text: str) -> None:
    figure.supxlabel(text, x=0.01, ha="left", fontsize=8, color=GREY)


def add_title_and_footer(figure: Figure, finding: str, method: str) -> Figure:
    figure.suptitle(textwrap.fill(finding, 90), x=0.01, ha="left", fontsize=13, fontweight="bold")
    _set_footer(figure, textwrap.fill(method, 160))
    return figure


@styled
def add_footer_line(figure: Figure, line: str) -> None:
    _set_footer(figure, f"{figure.get_supxlabel()}\n{textwrap.fill(line, 160)}")


def finish_in_axes(ax: Axes, caveats: str) -> Figure:
    """Ends a drawing in a caller's axes, and returns their figure.

    The titles are left to the caller. What was not real about the run goes under the axes.
    """
    if caveats:
        ax.annotate(
            textwrap.fill(caveats, 90),
            xy=(0, 0),
            xycoords=(ax, ax.xaxis.label),
            xytext=(0, -4),
            textcoords="offset points",
            va="top",
            fontsize=7,
            color=GREY,
        )
    return figure_of(ax)


@styled
def save(figure: Figure, stem: Path) -> None:
    """Writes PNG and SVG. Without dates in them, the same run gives the same files."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(f"{stem}.png", dpi=150, metadata={"Software": None})
    figure.savefig(f"{stem}.svg", metadata={"Date": None, "Creator": None})


@dataclass(frozen=True, repr=False)
class Picture:
    """A figure as a notebook shows it. Change `figure`, and the picture changes with it."""

    figure: Figure
    # Which run it is from.
    origin: str = ""

    @property
    def caption(self) -> str:
        return self.figure.get_suptitle().replace("\n", " ")

    @property
    def png(self) -> bytes:
        return _png(self.figure)

    def __repr__(self) -> str:
        return f"<Figure: {self.caption}>" + (f"\n[{self.origin}]" if self.origin else "")

    def _repr_png_(self) -> bytes:
        return self.png

    def _repr_mimebundle_(
        self, include: object = None, exclude: object = None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        image = {"image/png": base64.b64encode(self.png).decode()}
        return image, {"image/png": {"alt": self.caption}}
