"""From the benchmarks of single layers, and from the tuning runs."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from genesis_lab.studies.tuning import tables
from genesis_lab.studies.tuning.report.findings import span
from scripts import recorded
from scripts.doc_numbers.passages import (
    README,
    Passage,
    Sentence,
    Table,
    in_k,
    rounded,
    scientific,
)

_PRESETS = [f"turboquant_{name}" for name in ("k8v4", "4bit_nc", "k3v4_nc", "3bit_nc")]
_PREFILLS = [
    (4128, 2**15),
    (4128, 2**17),
    (4128, 2**18),
    *((n, 2**15) for n in (8192, 256, 128, 16)),
]
_STEPS = {
    ("gdn", 4096): "GDN, 4,096",
    ("gdn", 16384): "GDN, 16,384",
    ("feed-forward, eager", 4128): "Feed-forward in BF16, 4,128, eager (PN12)",
    ("feed-forward, compiled", 4128): "The same, compiled (PN25)",
}
_AROUND = {
    "store, turboquant_3bit_nc, 4 tokens": "Store 4 tokens, 3-bit",
    "store, turboquant_3bit_nc, 4128 tokens": "Store 4,128 tokens, 3-bit",
    "store, turboquant_k8v4, 4 tokens": "Store 4 tokens, `k8v4`",
    "store, turboquant_k8v4, 4128 tokens": "Store 4,128 tokens, `k8v4`",
    "P99": "Ask for scratch, on the host (P99)",
    "PN26": "Get a codebook, on the host (PN26)",
}


def _prefill() -> Iterator[Passage]:
    def cell(way: dict[str, float]) -> str:
        time = f"{way['ms']:.{1 + (way['ms'] < 1.05)}f}"
        return f"{time} ({way['allocated_mib'] + way['workspace_mib']:,.0f})"

    ways = recorded.benchmark("continued-prefill")[0].set_index(["rows", "context"])
    yield Table(
        "| New tokens, context",
        ((f"{n:,}, {in_k(context)}", *map(cell, ways.loc[n, context])) for n, context in _PREFILLS),
    )
    ours, stock = (scientific(max(w["error"] for w in ways[k])) for k in ("windows", "stock"))
    yield Sentence(f"within {ours} of the float64 reference in windows, and within {stock} in")


def _step() -> Iterator[Passage]:
    steps = recorded.benchmark("step-memory")[0].set_index(["work", "rows"])[["stock", "ours"]]
    yield Table(
        "| Work, tokens",
        (
            (name, *(f"{side[k]:,.0f}" for k in ("us", "peak_mib") for side in steps.loc[work]))
            for work, name in _STEPS.items()
        ),
    )
    gdn = steps.loc["gdn"]
    stock, ours = (scientific(max(max(side["errors"]) for side in gdn[k])) for k in gdn)
    yield Sentence(f"is {ours} from the float64 reference in ours and {stock} in stock's.")


def _ends(ratios: pd.Series) -> str:
    return f"{rounded(ratios.min())} to {rounded(ratios.max())}"


def _attention() -> Iterator[Passage]:
    cells, record = recorded.benchmark("kernel-benchmark")
    bandwidth = record["card"]["bytes_per_second"]
    cells = cells.assign(
        model=cells["model"].str[-3:].str.upper(),
        over_floor=cells["ours_us"] / (cells["bytes"] / bandwidth * 1e6),
        stock=cells["stock_us"] / cells["ours_us"],
        flash=cells["flash_bf16_us"] / cells["ours_us"],
    )
    long = cells.query("streams == 1 and rows <= 4 and context >= 32768")
    times: list[Any] = []
    floors: list[Any] = []
    for (model, context, rows), own in long.groupby(["model", "context", "rows"]):
        presets = list(own.set_index("preset").loc[_PRESETS].itertuples())
        each = (f"{p.ours_us:.0f} ({p.stock_us:,.0f})" for p in presets)
        flash = f"{own['flash_bf16_us'].median():.0f}"
        times.append((f"{model}, {in_k(context)}, {rows}", flash, *each))
        if context == 2**17:
            floors.append((f"{model}, {rows}", *(f"{p.over_floor:.2f}" for p in presets)))
    yield Table("| Model, context, rows", times)
    yield Sentence(f"at the measured {bandwidth / 1e12:.2f} TB/s:")
    yield Table("| Model, rows", floors)
    yield Sentence(f"Our speed in all {len(cells)} cells")
    yield Table(
        "| Context | Streams",
        (
            (
                in_k(context) + "*" * (8 in set(own["rows"])),
                *(streams, _ends(own["stock"]), span(own["flash"], ".2f")),
            )
            for (context, streams), own in cells.groupby(["context", "streams"])
        ),
    )
    yield Sentence(f"The worst row of any cell is {scientific(cells['error'].max())} from")
    longest = cells[cells["context"] == 2**17]
    yield Sentence(f"at 131K is {_ends(longest['stock'])} times as fast as stock's", README)
    yield Sentence(f"and {_ends(longest['flash'])} times as fast as FlashAttention", README)


def _around() -> Iterator[Passage]:
    works = recorded.benchmark("around-attention")[0].set_index("work")
    yield Table("| Work | Stock", ((n, *map(rounded, works.loc[w])) for w, n in _AROUND.items()))

    sparse = recorded.benchmark("sparse-values")[0].query("layer.isna()")
    sparse = sparse.assign(speed=sparse["dense_us"] / sparse["sparse_us"])
    one, skipping, four, _ = sparse.sort_values(["rows", "threshold"]).itertuples()
    yield Sentence(
        f"runs at {one.speed:.2f} (one row) and {four.speed:.2f} (four) of the dense speed when it "
        f"skips nothing, and at {skipping.speed:.2f} when it skips {skipping.skipped:.0%} of"
    )


def _tuning() -> Iterator[Passage]:
    first, again = map(recorded.tuning, ("tune-attention", "tune-attention-again"))
    (cold,), (warm,) = first.sittings, again.sittings
    winners = zip(tables.results(first), tables.results(again), strict=True)
    drift = max(abs(tables.score(a.winner) / tables.score(b.winner) - 1) for a, b in winners)
    yield Sentence(
        f"{cold.candidates} candidates on {cold.compilers} cores, took {cold.seconds:.0f}"
    )
    yield Sentence(
        f"{warm.seconds:.0f} s) chose the same two winners, with times within {drift:.1%}"
    )

    def row(rival: str, *names: str) -> tuple[int, str]:
        runs = list(map(recorded.tuning, names))
        gains = [result.speedups().get(rival) for run in runs for result in tables.results(run)]
        return sum(len(run.candidates) for run in runs), span(filter(None, gains), ".2f")

    usual = tables.DEFAULT
    yield Sentence(
        "{} | {} of the default.".format(*row(usual, "tune-table-27b", "tune-table-35b"))
    )
    yield Sentence("(PN59) | {} | {} of the same launch".format(*row(usual, "tune-gdn")))
    yield Sentence("(P81) | {} | {} of stock,".format(*row("stock", "tune-fp8")))
    yield Sentence(f"and {row(usual, 'tune-fp8')[1]} of P81 without")
    yield Sentence("(P24) | {} | {} of stock's rule".format(*row(usual, "tune-moe")))
    yield Sentence("(P23) | {} | {} of the".format(*row(usual, "tune-marlin")))


def passages() -> Iterator[Passage]:
    for section in (_prefill, _step, _attention, _around, _tuning):
        yield from section()
