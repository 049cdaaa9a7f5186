"""Passages from the records of GL7."""

import re
from collections.abc import Iterator

import pandas as pd

from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.cliff.trials import probes_of
from scripts import recorded
from scripts.doc_numbers.formatting import in_thousands, min_to_max
from scripts.doc_numbers.passages import README, Passage, Sentence, Table

LONG_PROMPTS = (4096, 32768, 100_000)
SHORT_PROMPTS = (256, 512, 1024, 2048, 4096)
# Patterns of the kernels' names as they were recorded.
_KERNEL_GROUPS = {
    "Marlin": "marlin",
    "INT8 products": "^linear_kernel",
    "Widening the weights": "^widen_kernel",
    "Rounding the activations": "^quantise_kernel",
    "Attention": "flash::|unified_attention",
    "Norms": "rms_norm",
}


def short_prompt_speedups(seconds: pd.Series, shape: str) -> list[float]:
    """Returns how much sooner `fast` gives the first token than `recommended`, by length."""
    return [seconds[shape, "recommended", n] / seconds[shape, "fast", n] for n in SHORT_PROMPTS]


def _first_token(arms: pd.DataFrame) -> Iterator[Passage]:
    seconds = recorded.first_token_seconds()
    cases = [("27B", "stock", length) for length in LONG_PROMPTS]
    cases += [("Gemma", "recommended", 4096)]
    cases += [("35B", "recommended", length) for length in LONG_PROMPTS[:2]]
    rows: list[tuple[str, ...]] = []
    for shape, baseline, length in cases:
        before, after = (seconds[shape, arm, length] for arm in (baseline, "fast"))
        times = f"{before:.3f}", f"{after:.3f}", f"{before / after:.2f}"
        rows.append((f"{shape} at {in_thousands(length)}", baseline, *times))
    yield Table("| Prompt | Baseline", rows)

    rows = []
    for shape in ("27B", "Gemma", "35B"):
        ratios = short_prompt_speedups(seconds, shape)
        speeds = arms.decode_tok_s[shape].map(lambda speeds: sum(speeds) / len(speeds))
        ratios.append(speeds["fast"] / speeds["recommended"])
        rows.append((shape, *(f"{ratio:.3f}" for ratio in ratios)))
    yield Table("| `fast` over `recommended`", rows)
    host_bound = (1000 * seconds["35B", "recommended", n] for n in SHORT_PROMPTS[:-1])
    yield Sentence(f"takes {min_to_max(host_bound, '{:.0f}'.format)} ms at any length up to 2K")


def _profile(arms: pd.DataFrame) -> Table:
    traces = [arms.traces["27B", "stock"]["4096"], *arms.traces["27B", "fast"].values()]
    traces += [arms.traces["35B", arm]["4096"] for arm in ("recommended", "fast")]

    def milliseconds(kernels: dict[str, float], pattern: str) -> float:
        return sum(ms for name, ms in kernels.items() if re.search(pattern, name))

    rows = [
        (group, *(f"{milliseconds(trace['kernels_ms'], pattern):,.0f}" for trace in traces))
        for group, pattern in _KERNEL_GROUPS.items()
    ]
    rows.append(("All kernels", *(f"{trace['all_ms']:,.0f}" for trace in traces)))
    return Table("| Kernels of a prompt (ms)", rows)


def _products() -> Table:
    results, _ = recorded.benchmark("int8-products")
    rows = [
        (
            row.matrix,
            f"{row.marlin_us:,.0f}",
            f"{row.int8_us:,.0f}",
            f"{row.marlin_us / row.int8_us:.2f}",
            f"{row.humming_us / row.int8_us:.2f}" if pd.notna(row.humming_us) else "not timed",
        )
        for row in results.itertuples()
    ]
    return Table("| Matrix | Marlin (µs)", rows)


def _quality() -> Iterator[Passage]:
    costs = recorded.int8_costs()
    rows = [
        (
            model.split("-")[1],
            row.arm,
            f"{row.perplexity:.3f}",
            ""
            if row.arm == "Marlin"
            else f"{row.increase:+.2%} ({row.low:+.2%} to {row.high:+.2%})",
            f"{sum(row.needles)} of {len(row.needles)}",
            f"{row.int8_products:,}",
        )
        for model, by_arm in costs.groupby("model")
        for row in by_arm.itertuples()
    ]
    yield Table("| SmolLM2 | Arm", rows)
    yield Sentence(f"Each server scores {costs.tokens.iloc[0]:,} tokens")
    largest = costs[costs.arm == "fast"].increase.max()
    yield Sentence(f"models' perplexity rises by at most {largest:.2%}", README)


def _layers() -> Iterator[Passage]:
    results, record = recorded.benchmark("int8-layers")
    yield Sentence(f"over {record['tokens']} tokens of each model")
    preparations, kinds, checks = [], [], []
    for name, rows in results.groupby("model"):
        size = name.split("-")[1]
        millinats = 1000 * rows.set_index(["layers", "preparation"]).nats
        preparations.append([size, *(f"{value:.1f}" for value in millinats["all"])])
        parts = millinats.xs("both", level=1).drop("all")
        is_depth = parts.index.str.startswith("layers.")
        first, *middle, last = parts[is_depth]
        costs = [f"{value:.2f}" for value in (*parts[~is_depth], first, last)]
        kinds.append([size, *costs, min_to_max(middle)])
        whole = rows[rows.layers == "all"]
        checks.append([size, *map(_verdict, whole.distance, whole.limit)])
    yield Table("| Divergence | Neither", preparations)
    yield Table("| Divergence | `qkv_proj`", kinds)
    yield Table("| Distance / limit |", checks)


def _verdict(distance: float, limit: float) -> str:
    return (
        f"{1000 * distance:.1f} / {1000 * limit:.1f}, {'fails' if distance > limit else 'passes'}"
    )


def _scores() -> Sentence:
    results, record = recorded.benchmark("int8-scores")
    stock_ms = results.us.iloc[0] / 1000
    int8_ms = (
        results[(results.kernel == "INT8 scores") & results.fits_3090.eq(True)].us.min() / 1000
    )
    return Sentence(
        f"For {record['rows']:,} rows over a prefix of {record['prefix_tokens']:,} tokens, the "
        f"best tile that fits an RTX 3090 takes {int8_ms:.1f} ms, and FlashAttention 2 "
        f"{stock_ms:.1f}."
    )


def _output_check() -> Sentence:
    run = recorded.ablation("int8-prefill-output")
    check = decisions.outputs(run).loc["fast"]
    assert check.output == decisions.PASSED
    recall = decisions.recall(run)
    hidden, recalled, lost = recall.loc["fast"]
    assert recalled == recall.loc["stock"].iloc[1] and not lost
    return Sentence(
        f"with a distance of {check.distance:.4f} nats, and recalls the same {recalled} of "
        f"{hidden} needles as stock"
    )


def _full_context() -> Sentence:
    fast, recommended = (recorded.cliff(f"cliff-27b-{arm}") for arm in ("fast", "recommended"))
    _, prompt = probes_of(fast.trials[0])
    blocks = [run.trials[0].result["figures"]["blocks"] for run in (fast, recommended)]
    return Sentence(
        f"the TTFT of that prompt was {prompt.first_token_seconds:.0f} s. Its cache had "
        f"{blocks[0]} blocks, against {blocks[1]}."
    )


def passages() -> Iterator[Passage]:
    arms = recorded.first_token_arms()
    yield from _first_token(arms)
    yield _profile(arms)
    yield _products()
    yield from _quality()
    yield from _layers()
    yield _scores()
    yield _output_check()
    yield _full_context()
