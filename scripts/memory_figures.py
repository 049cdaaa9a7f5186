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
PATCH_DESCRIPTIONS = {
    "P38": "windowed prefill",
    "GL1": "embedding table on the host",
    "PN59": "fused GDN prefill",
    "PN12": "activation in place",
}


class Cache(NamedTuple):
    """The KV cache that vLLM sized for one arm."""

    # The patch that this arm has and the one before it lacks.
    added: str
    gib: float
    # The longest `max_model_len` that it holds.
    admits: int


def _layout(run: CliffRun) -> cache.KVCacheLayout:
    return cache.layout(Deployment.from_spec(run.experiment.servers["stock"]))


def caches(run: CliffRun) -> list[Cache]:
    """Returns each arm's cache. An arm's name ends with the patch that it adds."""
    layout = _layout(run)
    blocks = {trial.arm.split()[-1]: trial.result["figures"]["blocks"] for trial in run.trials}
    return [
        Cache(added, gib=count * layout.block_bytes / GIB, admits=layout.admits(count, 2**20))
        for added, count in blocks.items()
    ]


def cliffs() -> Figure:
    """Draws the recommended patches' full context above all of stock's cache sizes."""
    names = ("cliff-27b-recommended", "cliff-27b-best", "cliff-27b")
    runs = [recorded.cliff(name) for name in names]
    results = [
        result
        for run in runs
        for result in memory_settings.setting_results(run.experiment, run.trials)
    ]
    patched, stock = memory_settings.best_per_arm(results)
    finding = (
        f"Within 24 GB the recommended patches serve {patched.longest_prompt:,} tokens; stock, "
        f"at its best hand-sized cache, serves {stock.longest_prompt:,}"
    )
    return cliff_map.draw(*runs, finding=finding)


def _row_name(added: str) -> str:
    return f"+ {added}, {PATCH_DESCRIPTIONS[added]}" if added in PATCH_DESCRIPTIONS else added


@style.styled
def mechanisms() -> Figure:
    """Draws how much KV cache each memory patch adds to those before it."""
    run = recorded.cliff(MECHANISMS)
    arm_caches = caches(run)
    layout = _layout(run)
    max_model_len = run.experiment.engine["max_model_len"]
    figure = style.new_figure(4.4)
    ax = figure.add_subplot(xlabel="KV cache that vLLM sizes for itself (GiB)", xlim=(0, 7.6))
    for y, arm_cache in enumerate(arm_caches):
        previous_gib = arm_caches[max(y - 1, 0)].gib
        gain_gib = arm_cache.gib - previous_gib
        ax.barh(y, previous_gib, height=0.6, color=cliff_map.LIGHT_GREY)
        ax.barh(y, gain_gib, left=previous_gib, height=0.6, color=style.BLUE)
        caption = f"room for {arm_cache.admits:,} tokens"
        if y:
            caption = f"+{gain_gib:.2f} GiB: {caption}"
        ax.text(arm_cache.gib + 0.1, y, caption, va="center", backgroundcolor="white", zorder=3)
    needed_gib = (layout.blocks_needed(max_model_len) + 1) * layout.block_bytes / GIB
    ax.axvline(needed_gib, color=style.INK, linestyle="--", linewidth=0.8, zorder=2)
    needed_caption = f"needed for {max_model_len:,} tokens"
    ax.text(needed_gib, -0.62, needed_caption, ha="center", va="bottom", fontsize=9)
    ax.set_yticks(range(len(arm_caches)), [_row_name(arm_cache.added) for arm_cache in arm_caches])
    ax.set_ylim(len(arm_caches) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    finding = (
        f"Four patches grow the 27B shape's KV cache from {arm_caches[0].gib:.1f} to "
        f"{arm_caches[-1].gib:.1f} GiB"
    )
    method = (
        "Each row keeps the patches above it, and P38 comes with P40 and P67. One boot per row, at "
        f"max_model_len {max_model_len:,}. {provenance(run)} {caveat_sentence(run)}"
    )
    return style.add_title_and_footer(figure, finding, method)
