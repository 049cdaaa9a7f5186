"""How every figure looks, and how it is saved and shown."""

import io
import textwrap
from dataclasses import dataclass
from pathlib import Path

import matplotlib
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


def new_figure(height_inches: float) -> Figure:
    figure = Figure((WIDTH_INCHES, height_inches), dpi=110, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)  # type: ignore[call-arg, union-attr]
    return figure


def add_title_and_footer(figure: Figure, finding: str, method: str) -> Figure:
    figure.suptitle(textwrap.fill(finding, 90), x=0.01, ha="left", fontsize=13, fontweight="bold")
    figure.supxlabel(textwrap.fill(method, 160), x=0.01, ha="left", fontsize=8, color=GREY)
    return figure


@styled
def save(figure: Figure, stem: Path) -> None:
    """As PNG and SVG. Without dates in them, the same run gives the same files."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(f"{stem}.png", dpi=150, metadata={"Software": None})
    figure.savefig(f"{stem}.svg", metadata={"Date": None, "Creator": None})


@dataclass(frozen=True, repr=False)
class Picture:
    png: bytes
    caption: str

    def __repr__(self) -> str:
        return f"<Figure: {self.caption}>"

    def _repr_png_(self) -> bytes:
        return self.png


@styled
def picture(figure: Figure, stem: Path | None) -> Picture:
    """For a notebook to show. With a stem, it is saved too."""
    if stem:
        save(figure, stem)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return Picture(png.getvalue(), figure.get_suptitle().replace("\n", " "))
