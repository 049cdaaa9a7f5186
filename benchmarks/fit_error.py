"""How far `fit` is from memory outcomes that people have published. It needs no GPU.

    python benchmarks/fit_error.py data/fit-error.json MEMORY.tsv CONFIGS

CONFIGS holds a folder with a `config.json` for each model. Only summaries are written. The rows
are of older vLLM releases, so they are predicted with the extensible cache off. They do not say
which patches were on, or whether the vision tower was loaded, which is tried both ways.
"""

import csv
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from record import write_record

from genesis_lab.errors import InputError
from genesis_lab.server.command import GIB
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.fit import LIKELY, Fit, fit_on_gpu, interval_over_cases

# Qwen3.5 has the shapes of Qwen3.6 and 3.8.
CONFIG_FOLDERS = {
    "Qwen3.6-27B": "Qwen3.5-27B",
    "Qwen3.8-27B": "Qwen3.5-27B",
    "Qwen3.6-35B-A3B": "Qwen3.5-35B-A3B",
    "Gemma-4-31B": "Gemma-4-31B-IT-NVFP4",
    "Gemma-4-26B-A4B": "gemma-4-26B-A4B",
}
BITS_PER_WEIGHT = {"int4": 4, "w4a16": 4, "nvfp4": 4.4, "int6": 6, "fp8": 8}
INTEGER_OPTIONS = ("max_model_len", "max_num_seqs", "max_num_batched_tokens")
Row = dict[str, str]


class Comparison(NamedTuple):
    """A prediction against one published outcome. A wrong yes or no is an error of 1."""

    quantity: str
    error: float
    is_in_interval: bool


def predict(row: Row, configs: Path, text_only: bool) -> Fit | None:
    """Returns the prediction for the row's launch, or None if the row says too little."""
    bits = next((bits for quant, bits in BITS_PER_WEIGHT.items() if quant in row["quant"]), None)
    if not (row["model"] in CONFIG_FOLDERS and bits and row["gpu_gib"] and row["tp"]):
        return None
    engine: dict[str, Any] = {
        # Unless the row gives it: these are rigs of one or two users.
        "max_num_seqs": 2,
        "tensor_parallel_size": int(row["tp"]),
        "enable_extensible_kv_cache": False,
        "language_model_only": text_only,
        "kv_cache_dtype": row["kv_dtype"] or "auto",
    }
    engine |= {name: int(row[name]) for name in INTEGER_OPTIONS if row[name]}
    if row["gpu_memory_utilization"]:
        engine["gpu_memory_utilization"] = float(row["gpu_memory_utilization"])
    if ":" in row["spec"]:
        method, drafts = row["spec"].split(":")
        engine["speculative_config"] = {"method": method, "num_speculative_tokens": int(drafts)}
    spec = ServerSpec(str(configs / CONFIG_FOLDERS[row["model"]]), engine)
    return fit_on_gpu(spec, float(row["gpu_gib"]), bits)


def comparisons(row: Row, fit: Fit) -> Iterator[Comparison]:
    """Yields a comparison for each quantity that the row reports."""
    max_model_len = fit.deployment.max_model_len
    layout = fit.layout
    has_memory_settings = row["gpu_memory_utilization"] and row["max_model_len"]
    if row["weights_gib"]:
        reported = float(row["weights_gib"])
        counted_gib = sum(fit.counted_weights.values()) / GIB
        low, likely, high = fit.allowances.weights_factor.times(counted_gib)
        yield Comparison("weights, share", likely / reported - 1, low <= reported <= high)
    if row["available_kv_gib"] and has_memory_settings:
        reported = float(row["available_kv_gib"])
        low, likely, high = interval_over_cases(
            lambda case: fit.blocks(case, max_model_len) * layout.block_bytes / GIB
        )
        yield Comparison("cache, GiB", likely - reported, low <= reported <= high)
    if row["available_kv_gib"] and row["kv_cache_tokens"] and row["max_model_len"]:
        num_blocks = int(float(row["available_kv_gib"]) * GIB // layout.block_bytes)
        error = layout.reported_tokens(num_blocks, max_model_len) / int(row["kv_cache_tokens"]) - 1
        yield Comparison("tokens from the logged GiB, share", error, abs(error) < 0.1)
    if has_memory_settings:
        booted = row["outcome"] in ("ok", "oom_at_runtime")
        low, likely, high = interval_over_cases(lambda case: fit.boots(case, max_model_len))
        yield Comparison("boots or not, wrong", likely != booted, low <= booted <= high)
    if has_memory_settings and row["prompt_tokens"] and fit.boots(LIKELY, max_model_len):
        served = row["outcome"] == "ok"
        prompt_tokens = int(row["prompt_tokens"])
        low, likely, high = interval_over_cases(
            lambda case: fit.longest_prompt(case, max_model_len) >= prompt_tokens
        )
        yield Comparison("prompt survives or not, wrong", likely != served, low <= served <= high)


def summarise(group: list[Comparison]) -> dict[str, float]:
    errors = [abs(comparison.error) for comparison in group]
    return {
        "rows": len(group),
        "median_error": round(statistics.median(errors), 3),
        "mean_error": round(statistics.mean(errors), 3),
        "in_interval": sum(bool(comparison.is_in_interval) for comparison in group),
    }


def main(target: Path, outcomes: Path, configs: Path) -> None:
    rows = list(csv.DictReader(outcomes.read_text().splitlines(), delimiter="\t"))
    groups: defaultdict[tuple[str, bool], list[Comparison]] = defaultdict(list)
    used_rows = set()
    for text_only in (True, False):
        for row_number, row in enumerate(rows, 1):
            try:
                fit = predict(row, configs, text_only)
                if fit is None:
                    continue
                for comparison in comparisons(row, fit):
                    groups[comparison.quantity, text_only].append(comparison)
                    used_rows.add(row_number)
            except InputError as error:
                print(f"row {row_number}: {error}")
    results = [
        {"what": quantity, "vision_tower": not text_only, **summarise(group)}
        for (quantity, text_only), group in sorted(groups.items())
    ]
    print(*results, f"{len(used_rows)} of {len(rows)} rows", sep="\n")
    write_record(target, results, rows=len(rows), rows_used=len(used_rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]), outcomes=Path(sys.argv[2]), configs=Path(sys.argv[3]))
