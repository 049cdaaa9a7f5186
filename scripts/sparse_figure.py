"""Error against speed for sparse values, from `data/sparse-values.json`."""

from matplotlib.figure import Figure

from genesis_lab.report import style
from scripts import recorded

TOLERANCE = 5e-3
LINES = {1: ("PN26b, 1 row", style.BLUE, "o"), 4: ("P67c, 4 rows", style.VERMILION, "s")}


@style.styled
def draw() -> Figure:
    curve, (results, record) = recorded.sparse_curve(), recorded.benchmark("sparse-values")
    figure = style.new_figure(4.8)
    axes = figure.add_subplot(
        xscale="log",
        xlabel="Relative error against the dense kernel (mean of the layers; bar to the worst)",
        ylabel="Speed, dense kernel = 1",
    )
    for rows, (label, colour, marker) in LINES.items():
        own = curve.loc[rows]
        spread = [0 * own["error"], own["worst"] - own["error"]]
        axes.errorbar(
            own["error"], own["speed"], xerr=spread, linestyle="", color=colour, alpha=0.3
        )
        axes.plot(own["error"], own["speed"], color=colour, marker=marker, label=label)
        for threshold, point in own.iloc[1:].iterrows():
            place = {"xytext": (-4, 7), "ha": "right"} if rows == 1 else {"xytext": (4, -13)}
            text = f"{threshold:g}: {point.skipped:.0%}"
            at = point.error, point.speed
            axes.annotate(text, at, textcoords="offset points", fontsize=8, color=colour, **place)
    axes.axhline(1, color=style.INK, linewidth=0.8)
    axes.axvline(TOLERANCE, color=style.GREY, linestyle=":", label="the kernel's tolerance")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.1)
    axes.legend(frameon=False, loc="upper left")
    best = curve.loc[curve["error"] <= TOLERANCE, "speed"].max()
    finding = f"Within tolerance, skipping values runs at {best:.2f}x the dense speed at best"
    method = (
        f"Labels give the threshold and the share of tiles skipped. {results['layer'].nunique()} "
        f"layers of {results['model'].iloc[0]} after {record['tokens']:,} tokens of real text, "
        f"{record['preset']}, {record['streams']} streams, {record['where']}"
    )
    return style.add_title_and_footer(figure, finding, method)
