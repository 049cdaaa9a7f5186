"""Served decode at 4K of context with the cheap heads and the small kernels, beside stock.

    python benchmarks/decode_speed.py data/decode-speed.json [--only ARM ...] [--logs FOLDER]

It needs 80 GB of GPU memory. Servers boot three at a time, on an RTX 3090's kernels, and take turns
to answer the same requests. Weights are dummies, and acceptance is synthetic.
"""

import argparse
import os
import random
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import httpx
from record import write_record
from side_by_side import booted
from step_trace import summarise_step, trace_request, with_profiler

from genesis_kernels.head.rough import NUM_SLICES
from genesis_lab.privacy import make_scrubber
from genesis_lab.server import log_stats, options, synthetic
from genesis_lab.server.client import ServerError
from genesis_lab.server.command import GIB
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec

PROMPT_TOKENS = 4096
ACCEPTANCE_LENGTH = 3.2
SERVERS_AT_ONCE = 3
KERNELS_RECORDED = 32


@dataclass(frozen=True)
class Load:
    """One kind of timed request."""

    requests: int = 2
    streams: int = 1
    prompt_tokens: int = PROMPT_TOKENS
    output_tokens: int = 320
    sampling: dict[str, Any] = field(default_factory=dict)


LOADS = {
    "greedy": Load(requests=3),
    "top-k": Load(sampling={"temperature": 0.6, "top_k": 20, "top_p": 0.95}),
    "no top-k": Load(sampling={"temperature": 0.6}),
    "logprobs": Load(sampling={"logprobs": 5}),
    "penalty": Load(sampling={"temperature": 0.6, "top_k": 20, "presence_penalty": 1.5}),
    "eight streams": Load(streams=8, prompt_tokens=256),
}
# A step that needs the whole of a head in host memory is slow.
SHORT_LOGPROBS = Load(requests=1, output_tokens=32, sampling={"logprobs": 5})

SYNTHETIC = {
    "rejection_sample_method": "synthetic",
    "synthetic_acceptance_length": ACCEPTANCE_LENGTH,
}
MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3} | SYNTHETIC}
DFLASH2 = {"method": "dflash", "model": synthetic.DFLASH2_27B, "num_speculative_tokens": 7}
ENGINE = {
    "load_format": "dummy",
    "max_model_len": 5120,
    "max_num_seqs": 1,
    "max_num_batched_tokens": 4128,
    "enable_prefix_caching": False,
    "kv_cache_memory_bytes": 5 * GIB // 4,
    # With the cache's size given, this is only the free memory that a boot insists on.
    "gpu_memory_utilization": 0.1,
}
INT8_CACHE = {"kv_cache_dtype": "int8_per_token_head"}
TUNED_CACHE = INT8_CACHE | {"mamba_ssm_cache_dtype": "float16"}
EIGHT_SEQUENCES = {"max_num_seqs": 8, "kv_cache_memory_bytes": 6 * GIB}
NVFP4_DRAFT_HEAD = {"speculative_config": {"draft_lm_head_quantization": "nvfp4"}}
# Only for the 27B with MTP, whose step reads each of its loaded weights a known number of times.
COUNTS_BYTES = {"worker_extension_cls": "loaded_bytes.Extension"}
COUNTING_ENV = {
    "VLLM_SERVER_DEV_MODE": "1",
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]),
}


@dataclass(frozen=True)
class Arm:
    spec: ServerSpec
    loads: dict[str, Load]


def make_arm(
    model: str,
    *engines: dict[str, Any],
    preset: str | None = None,
    loads: dict[str, Load] | None = None,
    env: dict[str, str] | None = None,
) -> Arm:
    engine = ENGINE
    for more_options in engines:
        engine = options.merge(engine, more_options)
    spec = ServerSpec(model, engine, env or {}, (preset,) if preset else (), consumer_kernels=True)
    return Arm(spec, loads or {"greedy": LOADS["greedy"]})


def make_arms() -> dict[str, Arm]:
    """Returns the arms in the order of their boots. A name's first part is its comparison."""
    dflash2 = {"speculative_config": DFLASH2 | SYNTHETIC, "kv_cache_memory_bytes": 4 * GIB}
    gemma = {"kv_cache_memory_bytes": 5 * GIB}
    qwen = synthetic.SHAPE_27B, MTP, COUNTS_BYTES
    moe = synthetic.SHAPE_35B_INT4, MTP, INT8_CACHE
    on_host = {"greedy": LOADS["greedy"], "top-k": LOADS["top-k"], "logprobs": SHORT_LOGPROBS}
    eight = INT8_CACHE | EIGHT_SEQUENCES
    return {
        "27B, stock": make_arm(*qwen, eight, loads=LOADS),
        "27B, recommended": make_arm(*qwen, eight, preset="recommended", loads=LOADS),
        "27B, fast": make_arm(*qwen, eight, preset="fast"),
        "27B tuned, stock": make_arm(*qwen, TUNED_CACHE, NVFP4_DRAFT_HEAD),
        "27B tuned, fast": make_arm(*qwen, TUNED_CACHE, preset="fast"),
        "27B tuned, head on the host": make_arm(
            *qwen, TUNED_CACHE, preset="fast", loads=on_host, env={"GENESIS_GL5_HEAD_ON_HOST": "1"}
        ),
        "35B, stock": make_arm(*moe),
        "35B, recommended": make_arm(*moe, preset="recommended"),
        "Gemma, stock": make_arm(synthetic.SHAPE_GEMMA_31B, gemma),
        "Gemma, recommended": make_arm(synthetic.SHAPE_GEMMA_31B, gemma, preset="recommended"),
        "DFlash2, stock": make_arm(synthetic.SHAPE_27B, dflash2),
        "DFlash2, recommended": make_arm(synthetic.SHAPE_27B, dflash2, preset="recommended"),
    }


def random_prompt(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(2, 200_000), k=length)


def decode_speed(server: LocalServer, load: Load, seed: int) -> float:
    """Returns the tokens per second of all streams. A seed fixes which drafts are accepted."""

    def one_stream(stream_seed: int) -> float:
        prompt = random_prompt(load.prompt_tokens, stream_seed)
        answer = server.client.generate(
            prompt, load.output_tokens, seed=stream_seed, **load.sampling
        )
        return answer.decode_tokens / answer.decode_seconds

    with ThreadPoolExecutor(load.streams) as pool:
        return round(sum(pool.map(one_stream, range(100 * seed, 100 * seed + load.streams))), 1)


def counts(server: LocalServer) -> Counter[str]:
    total: Counter[str] = Counter()
    for receipt in server.receipts():
        total.update(receipt["engaged"] | receipt["counters"])
    return total


def call_worker(server: LocalServer, method: str) -> Any:
    url = f"{server.url}/collective_rpc"
    response = httpx.post(url, json={"method": method}, timeout=600, trust_env=False)
    return response.raise_for_status().json()["results"][0]


def step_bytes(server: LocalServer, greedy_counts: Counter[str]) -> dict[str, int]:
    """Returns the weights that a greedy step of one stream reads, from the loaded tensors."""
    loaded = call_worker(server, "loaded_bytes")
    drafts = server.spec.speculation["num_speculative_tokens"]
    head, draft_head = loaded["head"], loaded["draft_head"]
    if greedy_counts["GL5"]:
        row_bytes = loaded["head"] // loaded["vocabulary"]
        added_rows = greedy_counts["GL5 tokens added"] / greedy_counts["GL5"]
        head = loaded["copy"] + ((drafts + 1) * NUM_SLICES + added_rows) * row_bytes
        hot_share = loaded["hot_tokens"] / loaded["vocabulary"]
        draft_head = hot_share * loaded["copy"] + NUM_SLICES * row_bytes
    return {
        "layers": loaded["layers"],
        "head": round(head),
        "drafter": drafts * loaded["drafter"],
        "draft head": round(drafts * draft_head),
    }


def boot_facts(server: LocalServer) -> dict[str, Any]:
    log = server.log.read_text(errors="replace")
    return {
        "model": server.spec.model,
        "patches": server.spec.patches,
        "engine": server.engine,
        "boot_seconds": server.boot_seconds and round(server.boot_seconds),
        "weights_gib": log_stats.memory_stats(log).weights_gib,
        # Everything that the patches add to a boot logs its own time.
        "added_seconds": [
            float(seconds) for seconds in re.findall(r"genesis-lab: .* ([\d.]+) s\.$", log, re.M)
        ],
    }


def time_arms(arms: dict[str, Arm], servers: dict[str, LocalServer]) -> dict[str, dict[str, Any]]:
    """Returns each server's speeds and counts by load, or the cause of its failure."""
    results: dict[str, dict[str, Any]] = {
        name: {"tok_s": defaultdict(list), "counts": {}} for name in servers
    }
    for load_name in LOADS:
        loads = {name: arms[name].loads.get(load_name) for name in servers}
        before = {name: counts(servers[name]) for name, load in loads.items() if load}
        # Turn 0 warms up.
        for turn in range(1 + LOADS[load_name].requests):
            for name, load in loads.items():
                if load is None or turn > load.requests or "cause" in results[name]:
                    continue
                try:
                    if turn:
                        results[name]["tok_s"][load_name].append(
                            decode_speed(servers[name], load, turn)
                        )
                    else:
                        decode_speed(servers[name], replace(load, output_tokens=16), turn)
                except ServerError as error:
                    results[name]["cause"] = servers[name].failure_cause(error)
        for name, earlier in before.items():
            results[name]["counts"][load_name] = counts(servers[name]) - earlier
    return results


def measure(arms: dict[str, Arm], logs: Path) -> Iterator[dict[str, Any]]:
    """Boots the arms side by side, and yields the row of each."""
    scrub = make_scrubber(os.environ)
    with tempfile.TemporaryDirectory() as traces:
        specs = {}
        for name, arm in arms.items():
            spec = with_profiler(arm.spec, Path(traces, name), PROMPT_TOKENS)
            specs[name] = replace(spec, env=spec.env | COUNTING_ENV)
        with booted(specs, "cuda", logs) as servers:
            ready = {name: server for name, (server, cause) in servers.items() if cause is None}
            results = time_arms(arms, ready)
            for name, (server, boot_cause) in servers.items():
                row: dict[str, Any] = {"arm": name} | boot_facts(server)
                row |= results.get(name, {"cause": boot_cause})
                row["engine"] = options.merge(row["engine"], {"profiler_config": None})
                if "cause" in row:
                    yield row | {"cause": scrub(row["cause"])}
                    continue
                if "worker_extension_cls" in server.engine:
                    row["step_bytes"] = step_bytes(server, row["counts"]["greedy"])
                # Last, since a server stays slower once it has been traced.
                prompt = random_prompt(PROMPT_TOKENS, 0)
                step = summarise_step(trace_request(server, Path(traces, name), prompt))
                kernels = dict(list(step["kernels"].items())[:KERNELS_RECORDED])
                yield row | step | {"kernels": kernels}


def parse_arguments(description: str, names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("target", type=Path)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--logs", type=Path, help="a folder that keeps the servers' logs")
    return parser.parse_args()


def main() -> None:
    arms = make_arms()
    arguments = parse_arguments(__doc__, list(arms))
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for first in range(0, len(arguments.only), SERVERS_AT_ONCE):
            group = {name: arms[name] for name in arguments.only[first : first + SERVERS_AT_ONCE]}
            for row in measure(group, arguments.logs or Path(scratch)):
                print(row["arm"], row.get("cause") or dict(row["tok_s"]), flush=True)
                results.append(row)
                write_record(
                    arguments.target,
                    results,
                    prompt_tokens=PROMPT_TOKENS,
                    acceptance_length=ACCEPTANCE_LENGTH,
                )


if __name__ == "__main__":
    main()
