"""Passages from the benchmarks of the cheap heads, and of the small kernels beside them."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.studies.ablation import decisions
from scripts import recorded
from scripts.doc_numbers.formatting import scientific
from scripts.doc_numbers.passages import Passage, Sentence, Table

# Label, baseline, patched arm and load.
_COMPARISONS = (
    ("27B, MTP, INT8 cache", "27B, stock", "27B, recommended", "greedy"),
    ("The same under `fast`", "27B, stock", "27B, fast", "greedy"),
    ("`fast` against tuned stock", "27B tuned, stock", "27B tuned, fast", "greedy"),
    ("35B, MTP, INT8 cache", "35B, stock", "35B, recommended", "greedy"),
    ("27B, DFlash2, BF16 cache", "DFlash2, stock", "DFlash2, recommended", "greedy"),
    ("The same with GL12", "with GL12, stock", "with GL12, recommended", "greedy"),
    ("Gemma 31B, no drafter", "Gemma, stock", "Gemma, recommended", "greedy"),
    ("27B, top-k and top-p", "27B, stock", "27B, recommended", "top-k"),
    ("27B, top-k and a penalty", "27B, stock", "27B, recommended", "penalty"),
    ("27B, sampling without top-k", "27B, stock", "27B, recommended", "no top-k"),
    ("27B, logprobs", "27B, stock", "27B, recommended", "logprobs"),
    ("27B, eight streams", "27B, stock", "27B, recommended", "eight streams"),
)
# Patterns of the kernels' names as they were recorded.
_KERNEL_GROUPS = {
    "Marlin": "marlin",
    "Heads and other 16-bit products": (
        "nvjet|splitK|score_codes|rescore_|quantise_h|update_hot|narrow_linear"
    ),
    "Attention": "flash::|unified_attention|reduce_segments",
    "GDN and its convolution": "gdn_decode|causal_conv1d|convolve_drafts",
    "Norms": "rms_norm",
    "The activation": "act_and_mul|silu_and_mul",
}
_PROFILED_ARMS = ("27B, stock", "27B, recommended", "DFlash2, stock", "DFlash2, recommended")
_WITH_GL12 = "decode-speed-dflash2"
_RTX_3090_BYTES_PER_SECOND = 936e9


def _speeds(arms: pd.DataFrame) -> Iterator[Passage]:
    with_gl12 = recorded.decode_speeds(_WITH_GL12).rename(
        lambda arm: arm.replace("DFlash2", "with GL12"), level=0
    )
    speed = pd.concat([recorded.decode_speeds(), with_gl12])
    rows = []
    for label, baseline, patched, load in _COMPARISONS:
        ratio = speed[patched, load] / speed[baseline, load]
        speeds = (f"{speed[arm, load]:,.0f}" for arm in (baseline, patched))
        rows.append((label, *speeds, f"{ratio:.3f}"))
    yield Table("| Case | Stock (tok/s)", rows)
    on_host = "27B tuned, head on the host"
    yield Sentence(
        f"decodes {speed[on_host, 'greedy']:.0f} tok/s, and {speed[on_host, 'logprobs']:.0f} with "
        f"logprobs. Moving it took {max(arms.added_seconds[on_host]):.1f} s."
    )
    added_seconds = arms.added_seconds.drop(on_host).map(sum)
    yield Sentence(f"added at most {added_seconds.max():.1f} s to a boot")


def _bytes(arms: pd.DataFrame) -> Iterator[Passage]:
    names = ["27B, stock", "27B tuned, stock", "27B, recommended"]
    parts = pd.DataFrame(arms.step_bytes[names].to_dict())
    parts.loc["all"] = parts.sum()
    rows = [
        (part.capitalize(), *(f"{size / 1e9:.2f}" for size in sizes))
        for part, *sizes in parts.itertuples()
    ]
    yield Table("| Weights read in a step", rows)
    stock, tuned, ours = parts.loc["all"]
    stock_ms, our_ms = (1000 * size / _RTX_3090_BYTES_PER_SECOND for size in (stock, ours))
    yield Sentence(
        f"At {_RTX_3090_BYTES_PER_SECOND / 1e9:.0f} GB/s these bytes take {stock_ms:.1f} ms in "
        f"stock and {our_ms:.1f} ms with `recommended`. That is {stock / ours:.2f} times as fast, "
        f"and {tuned / ours:.2f} times as fast as tuned stock."
    )


def _profile(arms: pd.DataFrame) -> Table:
    dflash2 = recorded.benchmark(_WITH_GL12)[0].set_index("arm")
    arms = pd.concat([arms.drop(dflash2.index), dflash2])
    columns = {}
    for arm in _PROFILED_ARMS:
        kernel_us = pd.Series({name: time for name, (_, time) in arms.kernels[arm].items()})
        columns[arm] = {
            label: kernel_us[kernel_us.index.str.contains(pattern)].sum()
            for label, pattern in _KERNEL_GROUPS.items()
        } | {"The whole step": arms.step_us[arm]}
    return Table("| Kernels (µs) | MTP", pd.DataFrame(columns).map("{:,.0f}".format).itertuples())


def _acceptance() -> Iterator[Passage]:
    lengths = recorded.acceptance_lengths()
    changes = {
        arm: lengths[arm] / lengths["sampled, stock" if "sampled" in arm else "stock"] - 1
        for arm in lengths
    }
    rows = [
        (
            arm,
            *(
                f"{length:.2f}" if arm.endswith("stock") else f"{length:.2f} ({change:+.1%})"
                for length, change in zip(lengths[arm], changes[arm], strict=True)
            ),
        )
        for arm in lengths
    ]
    yield Table("| Drafts | Prose", rows)
    loss = f"the acceptance length falls by up to {-changes['recommended'].min():.1%}"
    yield Sentence(loss)


def _exactness() -> Iterator[Passage]:
    results, _ = recorded.benchmark("shortlist-exactness")
    rows = [
        (
            row.model.split("-")[1],
            row.top_k,
            row.token_differs,
            row.differs_beyond_rounding,
            scientific(row.mean_total_variation) if row.mean_total_variation else 0,
            f"{row.doubtful_rows / row.positions:.0%}",
            f"{row.tokens_added / row.positions:.1f}",
        )
        for row in results.itertuples()
    ]
    yield Table("| Model | Top-k", rows)
    yield Sentence(f"at {results.positions.min():,} positions of each model's own answers")
    misses = results.rough_token_differs / results.positions
    yield Sentence(f"another token at {misses.min():.0%} to {misses.max():.0%} of them")

    checks = decisions.outputs(recorded.ablation("cheap-heads-output"))
    passed = (checks["output"] == decisions.PASSED).sum()
    yield Sentence(
        f"{passed} of {len(checks)} arms pass the output check, with a distance of at most "
        f"{checks['distance'].max():.4f} nats"
    )


def _kernels() -> Iterator[Passage]:
    results, record = recorded.benchmark("head-kernels")
    by_rows = results.dropna(subset="rows")
    times = pd.DataFrame(list(by_rows["us"])).T
    rows = [(work.capitalize(), *map("{:,.0f}".format, us)) for work, *us in times.itertuples()]
    yield Table("| Work (µs) | 1 row", rows)
    yield Sentence(f"Reading the copy at the card's bandwidth would take {record['floor_us']} µs")


def _small_kernels() -> Table:
    results, _ = recorded.benchmark("small-kernels")
    results["label"] = results["work"] + " (" + results["patch"] + ")"
    results["cell"] = [f"{row.ours_us:.1f} ({row.stock_us:.1f})" for row in results.itertuples()]
    cells = results.pivot_table(
        "cell", "label", "rows", "first", fill_value="not timed", sort=False
    )
    return Table("| Kernel | 4 rows", cells.itertuples())


def passages() -> Iterator[Passage]:
    results, record = recorded.benchmark("decode-speed")
    arms = results.set_index("arm")
    yield Sentence(f"Drafts are accepted at a set mean length, {record['acceptance_length']}")
    yield from _speeds(arms)
    yield from _bytes(arms)
    yield _profile(arms)
    yield from _acceptance()
    yield from _exactness()
    yield from _kernels()
    yield _small_kernels()
