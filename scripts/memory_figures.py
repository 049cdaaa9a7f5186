"""The 27B shape within 24 GB: our context beside stock's cliffs, and what each patch adds."""

from typing import NamedTuple

from matplotlib.figure import Figure

from genesis_lab.report import style
from genesis_lab.report.provenance import caveat_sentence, provenance
from genesis_lab.server.command import GIB
from genesis_lab.sizing import cache
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.studies.cliff import memory_settings
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.report import cliff_map
from scripts import recorded

MECHANISMS = "cliff-27b-mechanisms"
WHAT = {
    "P38": "windowed prefill",
    "GL1": "embedding table on the host",
    "PN59": "fused GDN prefill",
    "PN12": "activation in place",
}


class Cache(NamedTuple):
    # The patch that this arm has and the one before it lacks.
    added: str
    gib: float
    admits: int


def _layout(run: CliffRun) -> cache.Layout:
    return cache.layout(Deployment.of(run.experiment.servers["stock"]))


def caches(run: CliffRun) -> list[Cache]:
    layout = _layout(run)
    blocks = {trial.arm.split()[-1]: trial.result["figures"]["blocks"] for trial in run.trials}
    return [
        Cache(added, count * layout.block_bytes / GIB, layout.admits(count, 2**20))
        for added, count in blocks.items()
    ]


def cliffs() -> Figure:
    runs = [recorded.cliff(f"cliff-27b{end}") for end in ("-recommended", "-best", "")]
    found = [
        one for run in runs for one in memory_settings.setting_results(run.experiment, run.trials)
    ]
    ours, stock = memory_settings.best_of_each_arm(found)
    finding = (
        f"Within 24 GB the recommended patches serve {ours.longest:,} tokens; stock, at its best "
        f"hand-sized cache, serves {stock.longest:,}"
    )
    return cliff_map.draw(*runs, finding=finding)


@style.styled
def mechanisms() -> Figure:
    run = recorded.cliff(MECHANISMS)
    found, layout, full = caches(run), _layout(run), run.experiment.engine["max_model_len"]
    figure = style.new_figure(4.4)
    axes = figure.add_subplot(xlabel="Cache that vLLM sizes for itself (GiB)", xlim=(0, 7.6))
    for y, own in enumerate(found):
        before = found[y - 1].gib if y else own.gib
        axes.barh(y, before, height=0.6, color=cliff_map.ADMITTED)
        axes.barh(y, own.gib - before, left=before, height=0.6, color=style.BLUE)
        gain = f"+{own.gib - before:.2f} GiB: " * bool(y)
        words = f"{gain}room for {own.admits:,} tokens"
        axes.text(own.gib + 0.1, y, words, va="center", backgroundcolor="white", zorder=3)
    needed = (layout.blocks_needed(full) + 1) * layout.block_bytes / GIB
    axes.axvline(needed, color=style.INK, linestyle="--", linewidth=0.8, zorder=2)
    axes.text(needed, -0.62, f"needed for {full:,} tokens", ha="center", va="bottom", fontsize=9)
    names = (f"+ {c.added}, {WHAT[c.added]}" if c.added in WHAT else c.added for c in found)
    axes.set_yticks(range(len(found)), list(names))
    axes.set_ylim(len(found) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    first, last = found[0].gib, found[-1].gib
    finding = f"Four patches grow the 27B shape's cache from {first:.1f} to {last:.1f} GiB"
    method = (
        f"Each row keeps the patches above it, and P38 comes with P40 and P67. One boot a row, at "
        f"max_model_len {full:,}. {provenance(run)} {caveat_sentence(run)}"
    )
    return style.add_title_and_footer(figure, finding, method)
