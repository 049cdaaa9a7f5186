"""How far `fit` is from memory outcomes that people have published. It needs no GPU.

    python benchmarks/fit_error.py data/fit-error.json MEMORY.tsv CONFIGS

CONFIGS holds a folder with a `config.json` for each model. Only summaries are written. The rows
are of older vLLM releases, so they are predicted with the extensible cache off. They do not say
which patches were on, or whether the vision tower was loaded, which is tried both ways.
"""

import csv
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from record import write_record

from genesis_lab.errors import InputError
from genesis_lab.server.command import GIB
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.fit import LIKELY, Fit, fit_on_gpu, span

# Qwen3.5 has the shapes of Qwen3.6 and 3.8.
CONFIGS = {
    "Qwen3.6-27B": "Qwen3.5-27B",
    "Qwen3.8-27B": "Qwen3.5-27B",
    "Qwen3.6-35B-A3B": "Qwen3.5-35B-A3B",
    "Gemma-4-31B": "Gemma-4-31B-IT-NVFP4",
    "Gemma-4-26B-A4B": "gemma-4-26B-A4B",
}
BITS = {"int4": 4, "w4a16": 4, "nvfp4": 4.4, "int6": 6, "fp8": 8}
NUMBERS = ("max_model_len", "max_num_seqs", "max_num_batched_tokens")
Row = dict[str, str]


def fit_of(row: Row, configs: Path, text_only: bool) -> Fit | None:
    bits = next((bits for word, bits in BITS.items() if word in row["quant"]), None)
    if not (row["model"] in CONFIGS and bits and row["gpu_gib"] and row["tp"]):
        return None
    engine: dict[str, Any] = {name: int(row[name]) for name in NUMBERS if row[name]}
    # Where a row is silent: these are rigs of one or two users.
    engine = {"max_num_seqs": 2} | engine | {"tensor_parallel_size": int(row["tp"])}
    engine |= {"enable_extensible_kv_cache": False, "language_model_only": text_only}
    engine |= {"kv_cache_dtype": row["kv_dtype"] or "auto"}
    if row["gpu_memory_utilization"]:
        engine["gpu_memory_utilization"] = float(row["gpu_memory_utilization"])
    if ":" in row["spec"]:
        method, drafts = row["spec"].split(":")
        engine["speculative_config"] = {"method": method, "num_speculative_tokens": int(drafts)}
    spec = ServerSpec(str(configs / CONFIGS[row["model"]]), engine)
    return fit_on_gpu(spec, float(row["gpu_gib"]), bits)


def comparisons(row: Row, fit: Fit) -> Iterator[tuple[str, float, bool]]:
    """For each thing that the row tells: its error, and whether the interval holds it."""
    length, layout = fit.deployment.max_model_len, fit.layout
    is_placed = row["gpu_memory_utilization"] and row["max_model_len"]
    if row["weights_gib"]:
        counted, seen = sum(fit.counted_weights.values()) / GIB, float(row["weights_gib"])
        low, likely, high = fit.allowances.weights_factor.times(counted)
        yield "weights, share", likely / seen - 1, low <= seen <= high
    if row["available_kv_gib"] and is_placed:
        seen = float(row["available_kv_gib"])
        low, likely, high = span(lambda case: fit.blocks(case, length) * layout.block_bytes / GIB)
        yield "cache, GiB", likely - seen, low <= seen <= high
    if row["available_kv_gib"] and row["kv_cache_tokens"] and row["max_model_len"]:
        blocks = int(float(row["available_kv_gib"]) * GIB // layout.block_bytes)
        error = layout.reported_tokens(blocks, length) / int(row["kv_cache_tokens"]) - 1
        yield "tokens from the logged GiB, share", error, abs(error) < 0.1
    if is_placed:
        booted = row["outcome"] in ("ok", "oom_at_runtime")
        low, likely, high = span(lambda case: fit.boots(case, length))
        yield "boots or not, wrong", likely != booted, low <= booted <= high
    if is_placed and row["prompt_tokens"] and fit.boots(LIKELY, length):
        served, prompt = row["outcome"] == "ok", int(row["prompt_tokens"])
        low, likely, high = span(lambda case: fit.longest_prompt(case, length) >= prompt)
        yield "prompt survives or not, wrong", likely != served, low <= served <= high


def main(target: Path, table: Path, configs: Path) -> None:
    rows = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
    found: dict[tuple[str, bool], list[tuple[float, bool]]] = {}
    used = set()
    for text_only in (True, False):
        for number, row in enumerate(rows):
            try:
                fit = fit_of(row, configs, text_only)
                for what, *outcome in comparisons(row, fit) if fit else ():
                    found.setdefault((what, text_only), []).append((outcome[0], bool(outcome[1])))
                    used.add(number)
            except InputError as error:
                print(f"row {number + 1}: {error}")
    results = [
        {
            "what": what,
            "vision_tower": not text_only,
            "rows": len(pairs),
            "median_error": round(statistics.median(abs(error) for error, _ in pairs), 3),
            "mean_error": round(statistics.mean(abs(error) for error, _ in pairs), 3),
            "in_interval": sum(holds for _, holds in pairs),
        }
        for (what, text_only), pairs in sorted(found.items())
    ]
    print(*results, f"{len(used)} of {len(rows)} rows", sep="\n")
    write_record(target, results, rows=len(rows), rows_used=len(used))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]))
