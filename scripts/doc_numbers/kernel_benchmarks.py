"""Passages from the GPU benchmarks of single layers."""

from collections.abc import Iterator

import pandas as pd

from scripts import recorded
from scripts.doc_numbers.formatting import in_thousands, min_to_max, scientific, significant
from scripts.doc_numbers.passages import Passage, Sentence, Table

_KV_CACHE_DTYPES = [f"turboquant_{name}" for name in ("k8v4", "4bit_nc", "k3v4_nc", "3bit_nc")]
_LONGEST_CONTEXT = 131072
# New tokens and context.
_PREFILL_ROWS = [
    (4128, 32768),
    (4128, 131072),
    (4128, 262144),
    (8192, 32768),
    (256, 32768),
    (128, 32768),
    (16, 32768),
]
_LAYER_LABELS = {
    ("gdn", 4096): "GDN prefill (PN59), 4,096",
    ("gdn", 16384): "GDN prefill (PN59), 16,384",
    ("feed-forward, eager", 4128): "Feed-forward in BF16, eager (PN12), 4,128",
    ("feed-forward, compiled", 4128): "Feed-forward in BF16, compiled (PN25), 4,128",
}
_AROUND_ATTENTION_LABELS = {
    "store, turboquant_3bit_nc, 4 tokens": "Store 4 tokens, 3-bit",
    "store, turboquant_3bit_nc, 4128 tokens": "Store 4,128 tokens, 3-bit",
    "store, turboquant_k8v4, 4 tokens": "Store 4 tokens, `k8v4`",
    "store, turboquant_k8v4, 4128 tokens": "Store 4,128 tokens, `k8v4`",
    "P99": "Get a workspace, on the host (P99)",
    "PN26": "Get a codebook, on the host (PN26)",
}


def _time_and_memory(result: dict[str, float]) -> str:
    decimals = 2 if result["ms"] < 1.05 else 1
    return f"{result['ms']:.{decimals}f} ({result['allocated_mib'] + result['workspace_mib']:,.0f})"


def _continued_prefill() -> Iterator[Passage]:
    results, _ = recorded.benchmark("continued-prefill")
    results = results.set_index(["rows", "context"])[["stock", "windows", "direct"]]
    rows = []
    for new_tokens, context in _PREFILL_ROWS:
        cells = map(_time_and_memory, results.loc[new_tokens, context])
        rows.append((f"{new_tokens:,}, {in_thousands(context)}", *cells))
    yield Table("| New tokens, context", rows)
    worst_error = results.map(lambda result: result["error"]).max().map(scientific)
    yield Sentence(
        f"within {worst_error['windows']} of the float64 reference in windows, and within "
        f"{worst_error['stock']} in stock."
    )
    stock = results["stock"][4128]
    added_mib = stock[262144]["allocated_mib"] - stock[131072]["allocated_mib"]
    tokens_per_gib = (262144 - 131072) / added_mib * 1024
    tokens = round(0.1 * tokens_per_gib, -3)
    yield Sentence(
        f"0.1 GiB of memory moves the longest prompt by {tokens:,.0f} tokens", "docs/fit.md"
    )


def _gdn_and_activation() -> Iterator[Passage]:
    results, _ = recorded.benchmark("step-memory")
    results = results.set_index(["work", "rows"])[["stock", "ours"]]
    rows = []
    for key, label in _LAYER_LABELS.items():
        stock, ours = results.loc[key]
        cells = (stock["us"], ours["us"], stock["peak_mib"], ours["peak_mib"])
        rows.append((label, *(f"{cell:,.0f}" for cell in cells)))
    yield Table("| Layer, tokens", rows)
    worst_error = results.loc["gdn"].map(lambda result: max(result["errors"])).max().map(scientific)
    yield Sentence(
        f"is {worst_error['ours']} from the float64 reference in our kernel, and "
        f"{worst_error['stock']} in stock's."
    )


def _attention_times(cases: pd.DataFrame) -> Iterator[Passage]:
    """Yields the tables of one stream at long contexts: its times, and those over the floor."""
    time_rows = []
    floor_rows = []
    long_cases = cases.query("streams == 1 and rows <= 4 and context >= 32768")
    for (model, context, query_len), group in long_cases.groupby(["model", "context", "rows"]):
        by_dtype = group.set_index("preset").loc[_KV_CACHE_DTYPES]
        flash_time = f"{group['flash_bf16_us'].median():.0f}"
        times = [f"{case.ours_us:.0f} ({case.stock_us:,.0f})" for case in by_dtype.itertuples()]
        time_rows.append((f"{model}, {in_thousands(context)}, {query_len}", flash_time, *times))
        if context == _LONGEST_CONTEXT:
            ratios = [f"{ratio:.2f}" for ratio in by_dtype["over_floor"]]
            floor_rows.append((f"{model}, {query_len}", *ratios))
    yield Table("| Model, context, rows", time_rows)
    yield Table("| Model, rows", floor_rows)


def _attention_speedups(cases: pd.DataFrame) -> Iterator[Passage]:
    yield Sentence(f"speed-up in all {len(cases)} cases")
    rows = []
    for (context, streams), group in cases.groupby(["context", "streams"]):
        star = "*" if 8 in set(group["rows"]) else ""
        over_stock = min_to_max(group["over_stock"], significant)
        over_flash = min_to_max(group["over_flash"])
        rows.append((in_thousands(context) + star, streams, over_stock, over_flash))
    yield Table("| Context | Streams", rows)


def _attention() -> Iterator[Passage]:
    cases, record = recorded.benchmark("kernel-benchmark")
    bytes_per_second = record["card"]["bytes_per_second"]
    cases = cases.assign(
        model=cases["model"].str[-3:].str.upper(),
        over_floor=cases["ours_us"] / (cases["bytes"] / bytes_per_second * 1e6),
        over_stock=cases["stock_us"] / cases["ours_us"],
        over_flash=cases["flash_bf16_us"] / cases["ours_us"],
    )
    yield Sentence(f"at the measured {bytes_per_second / 1e12:.2f} TB/s")
    yield Sentence(f"The worst row of any case is {scientific(cases['error'].max())} from")
    shortest = cases.query("streams == 1 and context == context.min()")
    yield Sentence(
        f"One request of {shortest['context'].iloc[0]} tokens takes "
        f"{min_to_max(shortest['ours_us'], '{:.0f}'.format)} µs",
        "docs/kernel.md",
    )
    yield from _attention_times(cases)
    yield from _attention_speedups(cases)


def _around_attention() -> Iterator[Passage]:
    results, _ = recorded.benchmark("around-attention")
    times = results.set_index("work")[["stock_us", "ours_us"]].map(significant)
    rows = [(label, *times.loc[work]) for work, label in _AROUND_ATTENTION_LABELS.items()]
    yield Table("| Operation | Stock", rows)


def _sparse_values() -> Iterator[Passage]:
    results, _ = recorded.benchmark("sparse-values")
    random_cache = results.query("layer.isna()").sort_values(["rows", "threshold"])
    random_cache = random_cache.assign(speed=random_cache["dense_us"] / random_cache["sparse_us"])
    one_row, one_row_skipping, four_rows, _ = random_cache.itertuples()
    yield Sentence(
        f"runs at {one_row.speed:.2f} of the dense kernel's speed with one row, and at "
        f"{four_rows.speed:.2f} with four. Skipping {one_row_skipping.skipped:.0%} of one row's "
        f"tiles brings it to {one_row_skipping.speed:.2f}."
    )


def passages() -> Iterator[Passage]:
    yield from _continued_prefill()
    yield from _gdn_and_activation()
    yield from _attention()
    yield from _around_attention()
    yield from _sparse_values()
