"""The passages about GL3: served speed, its kernel, and its output."""

from collections.abc import Iterator

import pandas as pd

from genesis_lab.runs.checks.trials import PERPLEXITY
from genesis_lab.stats.perplexity import perplexity_increase
from genesis_lab.studies.ablation import decisions
from scripts import recorded
from scripts.doc_numbers.formatting import in_thousands, min_to_max, scientific
from scripts.doc_numbers.passages import Passage, Sentence, Table

MEDIUM, LONG = 32768, 100_000
MIN_SPEED = 0.95
FORMATS = {
    "bfloat16": "BF16",
    "float16": "FP16",
    "fp8_e4m3": "FP8, e4m3",
    "fp8_e5m2": "FP8, e5m2",
    "int8_per_token_head": "INT8",
}
# (label, stock's arm, our arm, context)
SERVED = (
    ("27B, MTP, BF16, `fast`", "BF16, stock", "BF16, fast", 4096),
    ("27B, MTP, BF16, `recommended`", "BF16, stock", "BF16, recommended", 4096),
    ("", "BF16, stock", "BF16, recommended", MEDIUM),
    ("", "BF16, stock", "BF16, recommended", LONG),
    ("The same, stock on FlashInfer", "BF16, stock on FlashInfer", "BF16, recommended", MEDIUM),
    ("", "BF16, stock on FlashInfer", "BF16, recommended", LONG),
    ("27B, MTP, INT8", "INT8, stock", "INT8, GL3", MEDIUM),
    ("27B, MTP, FP8", "FP8, stock", "FP8, GL3", LONG),
    ("27B, DFlash2, BF16", "DFlash2, stock", "DFlash2, GL3", MEDIUM),
    ("27B, DFlash2, `k8v4` against BF16", "DFlash2, stock", "DFlash2, TurboQuant", MEDIUM),
    ("35B, MTP, BF16", "35B, stock", "35B, GL3", MEDIUM),
    ("Gemma, FP8 against BF16", "Gemma BF16, stock", "Gemma FP8, GL3", MEDIUM),
    ("Gemma, `k8v4` against BF16", "Gemma BF16, stock", "Gemma TurboQuant, GL3", MEDIUM),
)


def _served() -> Iterator[Passage]:
    served = recorded.attention_speeds()
    _, record = recorded.benchmark("attention-speed")
    yield Sentence(f"at a set rate of {record['acceptance_length']} tokens a step")
    speed, seconds = served["tok_s"], served["first_token_seconds"]
    yield Table(
        "| Server | Context |",
        [
            (
                label,
                in_thousands(context),
                f"{speed[stock, context]:.0f}",
                f"{speed[ours, context]:.0f}",
                f"{speed[ours, context] / speed[stock, context]:.2f}",
                f"{seconds[ours, context]:.1f} ({seconds[stock, context]:.1f})",
            )
            for label, stock, ours, context in SERVED
        ],
    )
    fp8, int8 = (
        seconds[arm, MEDIUM] / seconds["BF16, stock", MEDIUM] for arm in ("FP8, GL3", "INT8, GL3")
    )
    yield Sentence(f"the first token takes {fp8:.2f} times as long with FP8, and {int8:.2f} times")


def _kernel_results() -> pd.DataFrame:
    results, record = recorded.benchmark("attention-kernels")
    rivals = results["rivals_us"].map(lambda times: list(times.values()) or [None])
    return results.assign(
        floor_us=results["bytes"] / record["card"]["bytes_per_second"] * 1e6,
        stock_us=rivals.map(lambda times: times[0]),
        best_us=rivals.map(min),
    )


def _long_contexts(results: pd.DataFrame) -> Table:
    cases = results[(results.layer == "27B") & (results.streams == 1)]
    cases = cases.set_index(["format", "rows", "context"])
    rows = []
    for cache_format, name in FORMATS.items():
        for query_len in (1, 4, 8):
            row = [name if query_len == 1 else "", query_len]
            for context in (MEDIUM, 131072):
                case = cases.loc[cache_format, query_len, context]
                row.append(f"{case.ours_us:.0f} ({case.ours_us / case.floor_us:.2f})")
                row.append(f"{case.stock_us:,.0f}, {case.best_us:,.0f}")
            rows.append(row)
    return Table("| Cache | Rows | Ours at 32K", rows)


def _slower_cases(results: pd.DataFrame) -> Table:
    """Returns the cases under MIN_SPEED of stock's kernel, or from 32K of the fastest one."""
    rival = results["best_us"].where(results["context"] >= MEDIUM, results["stock_us"])
    slower = results.assign(rival_us=rival)[rival / results["ours_us"] < MIN_SPEED]
    rows = [
        (
            case.layer,
            FORMATS[case.format],
            case.rows,
            in_thousands(case.context),
            case.streams,
            f"{case.ours_us:.1f}",
            f"{case.rival_us:.1f}",
            next(name for name, us in case.rivals_us.items() if us == case.rival_us),
        )
        for case in slower.itertuples()
    ]
    return Table("| Layer | Cache | Rows | Context", rows)


def _kernels() -> Iterator[Passage]:
    results = _kernel_results()
    yield _long_contexts(results)
    yield Sentence(f"ours has under {MIN_SPEED} of the speed")
    yield _slower_cases(results)
    yield Sentence(
        f"Of {len(results)} cases, the worst row is off by {scientific(results.error.max())}"
    )
    lone = results[(results.layer == "27B") & (results.streams == 1)]
    times = lone.set_index(["context", "rows", "format"]).ours_us
    # The straight line through both long contexts, at a context of none.
    fixed = (4 * times[MEDIUM] - times[131072]) / 3
    one, eight = (min_to_max(fixed[rows], "{:.0f}".format) for rows in (1, 8))
    yield Sentence(f"leaves a fixed cost of {one} µs with one row, and of {eight} µs with eight")


def _output_row(name: str, run_name: str, stock: str, ours: str) -> tuple[str, ...]:
    run = recorded.ablation(run_name)
    check = decisions.outputs(run).loc[ours]
    assert check.output == decisions.PASSED
    blocks = {
        trial.arm: trial.result["texts"][0]["blocks"] for trial in PERPLEXITY.ok_in(run.trials)
    }
    increase, low, high = perplexity_increase(blocks[ours], blocks[stock])
    return (
        name,
        f"{check.distance:.4f}",
        f"{check.stock_distance:.4f}",
        f"{check.limit:.4f}",
        f"{increase:+.2%} ({low:+.2%} to {high:+.2%})",
    )


def _output() -> Table:
    rows = [
        _output_row(name, "attention-output", f"stock, {name}", f"GL3, {name}")
        for name in ("BF16", "FP16", "FP8", "INT8")
    ]
    rows.insert(3, _output_row("FP8, e5m2", "attention-output-e5m2", "stock", "GL3"))
    for name in ("attention-output-gemma", "attention-output-dflash"):
        assert set(decisions.outputs(recorded.ablation(name)).output) == {decisions.PASSED}
    return Table("| Cache | GL3's distance", rows)


def passages() -> Iterator[Passage]:
    yield from _served()
    yield from _kernels()
    yield _output()
