"""Served time to the first token under `fast`, beside stock and `recommended`.

    python benchmarks/first_token.py data/first-token.json [--only MODEL ...] [--logs FOLDER]

It needs 80 GB of GPU memory. A model's servers boot together, on an RTX 3090's kernels and with
Triton emitting its code, and take turns to answer the same prompts. Weights are random.
"""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from decode_speed import (
    COUNTING_ENV,
    LOADS,
    MTP,
    boot_facts,
    call_worker,
    counts,
    decode_speed,
    make_arm,
    parse_arguments,
    random_prompt,
)
from record import write_record
from side_by_side import booted

from genesis_lab.privacy import make_scrubber
from genesis_lab.server import synthetic
from genesis_lab.server.command import GIB
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec

# By prompt length, the requests that are timed.
REQUESTS = {256: 15, 512: 15, 1024: 15, 2048: 15, 4096: 11, 32768: 1, 100_000: 1}
TRACED_LENGTHS = (4096, 32768, 100_000)
KERNELS_RECORDED = 16


def make_spec(model: str, preset: str | None, *engines: dict[str, Any]) -> ServerSpec:
    extension = {"worker_extension_cls": "prefill_worker.Extension"}
    env = COUNTING_ENV | {"GENESIS_LAB_AMPERE_PATH": "1"}
    return make_arm(model, extension, *engines, preset=preset, env=env).spec


def make_specs() -> dict[str, dict[str, ServerSpec]]:
    """Returns the servers by model and arm."""
    long = {"max_model_len": 101_000, "kv_cache_memory_bytes": 8 * GIB}
    medium = {"max_model_len": 33_000, "kv_cache_memory_bytes": 2 * GIB}
    gemma = {"kv_cache_memory_bytes": 5 * GIB}
    return {
        "35B": {
            preset: make_spec(synthetic.SHAPE_35B_INT4, preset, MTP, medium)
            for preset in ("recommended", "fast")
        },
        "27B": {
            "stock": make_spec(synthetic.SHAPE_27B, None, MTP, long),
            "recommended": make_spec(synthetic.SHAPE_27B, "recommended", MTP),
            "fast": make_spec(synthetic.SHAPE_27B, "fast", MTP, long),
        },
        "Gemma": {
            preset: make_spec(synthetic.SHAPE_GEMMA_31B, preset, gemma)
            for preset in ("recommended", "fast")
        },
    }


def first_token_seconds(server: LocalServer, length: int, seed: int) -> float:
    return round(server.client.generate(random_prompt(length, seed), 1).first_token_seconds, 4)


def takes(server: LocalServer, length: int) -> bool:
    """Short prompts are held against `recommended` alone."""
    is_wanted = server.spec.patches or length >= TRACED_LENGTHS[0]
    return bool(is_wanted and length < server.engine["max_model_len"])


def trace(server: LocalServer, length: int) -> dict[str, Any]:
    call_worker(server, "start_kernel_trace")
    first_token_seconds(server, length, 0)
    kernels = call_worker(server, "stop_kernel_trace")
    longest = dict(list(kernels.items())[:KERNELS_RECORDED])
    return {"all_ms": round(sum(kernels.values()), 1), "kernels_ms": longest}


def time_servers(servers: dict[str, LocalServer]) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {
        arm: {"ttft_s": {}, "int8_products": {}, "decode_tok_s": []} for arm in servers
    }
    for length, num_requests in REQUESTS.items():
        able = {arm: server for arm, server in servers.items() if takes(server, length)}
        before = {}
        for arm, server in able.items():
            # Two steps are enough to compile what a longer prompt needs.
            first_token_seconds(server, min(length, 8192), 0)
            before[arm] = counts(server)["GL7"]
        for turn in range(1, 1 + num_requests):
            # In both orders, so that no arm always follows another.
            for arm in able if turn % 2 else reversed(able):
                times = results[arm]["ttft_s"].setdefault(length, [])
                times.append(first_token_seconds(able[arm], length, turn))
        for arm, server in able.items():
            products = counts(server)["GL7"] - before[arm]
            results[arm]["int8_products"][length] = products // num_requests
    greedy = LOADS["greedy"]
    for server in servers.values():
        decode_speed(server, replace(greedy, output_tokens=16), 0)
    for turn in range(1, 1 + greedy.requests):
        for arm, server in servers.items():
            results[arm]["decode_tok_s"].append(decode_speed(server, greedy, turn))
    return results


def measure(model: str, specs: dict[str, ServerSpec], logs: Path) -> Iterator[dict[str, Any]]:
    with booted(specs, "cuda", logs / model) as servers:
        results = time_servers({arm: server for arm, (server, no) in servers.items() if not no})
        for arm, (server, cause) in servers.items():
            row = {"shape": model, "arm": arm} | boot_facts(server)
            if cause:
                yield row | {"cause": make_scrubber(os.environ)(cause)}
                continue
            # Last, since a server stays slower once it has been traced.
            lengths = TRACED_LENGTHS if arm == "fast" else TRACED_LENGTHS[:1]
            traces = {length: trace(server, length) for length in lengths if takes(server, length)}
            yield row | results[arm] | {"traces": traces}


def main() -> None:
    specs = make_specs()
    arguments = parse_arguments(__doc__, list(specs))
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for model in arguments.only:
            for row in measure(model, specs[model], arguments.logs or Path(scratch)):
                print(model, row["arm"], row.get("cause") or row["ttft_s"], flush=True)
                results.append(row)
                write_record(arguments.target, results, architecture="8.6")


if __name__ == "__main__":
    main()
