"""Which kernels compile after boot, and how long the first long prompt waits for them.

    python benchmarks/serving_compiles.py --output data/serving-compiles.json

Stock and `recommended` boot side by side, each with an empty Triton cache, and are then served
one at a time. The compiles are those that vLLM's own monitor logs. On a CPU nothing compiles, so
`--model synthetic:tiny-dense --scale 0.001` only tries the script.
"""

import argparse
import contextlib
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from record import write_record

import genesis_kernels
from genesis_lab.overlay import receipts
from genesis_lab.runs.servers.boots import wait_for_boot
from genesis_lab.server import gpus, synthetic
from genesis_lab.server.client import Client, ServerError
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import Device, ServerSpec
from genesis_lab.workloads.prompts import filler

KV_CACHE_DTYPE = "turboquant_3bit_nc"
PATCHES = {"recommended": ("recommended",), "stock": ()}
# So that both servers fit in 45 GB. Stock's holds three streams, and the others queue.
KV_CACHE_BYTES = {"recommended": 3 * 2**30, "stock": 5 * 2**28}
STEP_TOKENS = 4128
MAX_STREAMS = 8
OUTPUT_TOKENS = 24
TIMED_PROMPT_TOKENS = 5000
TIMED_PROMPTS = 4
# The prompts that are sent together. Those just over a step leave a few rows for the next one.
BATCHES = (
    (100,),
    (STEP_TOKENS + 1,),
    (STEP_TOKENS + 2,),
    (STEP_TOKENS + 5,),
    (STEP_TOKENS + 77,),
    (20011,),
    (40000,),
    (101, 4999),
    (257, 4133, 1000),
    (100, 333, 8300, 128),
    (129, 1023, 100, 4200, 777),
    (100, 211, 307, 4128, 503, 601),
    (4001, 131, 150, 170, 190, 2100, 230),
    (100, 101, 102, 103, 104, 105, 106, 107),
    (1500, 100, 9001, 640, 4130, 111, 2049, 3333),
)
LONGEST_PROMPT_TOKENS = max(map(max, BATCHES))
BOOT_SECONDS = 420
TRAFFIC_SECONDS = 150

COMPILE = re.compile(r"JIT compilation during inference: ([\w.<>]*\w)")
MONITOR_ON = "JIT monitor activated"
WARM_UP = re.compile(r"genesis-lab: warmed up its kernels in ([\d.]+) s")
WARM_UP_FAILED = "genesis-lab: a warm-up failed"
KERNEL_DEFINITION = re.compile(r"^@triton\.jit\b.*?^def (\w+)", re.MULTILINE | re.DOTALL)


def our_kernel_names() -> set[str]:
    """Returns the name of every Triton function in `genesis_kernels`."""
    sources = Path(genesis_kernels.__file__).parent.rglob("*.py")
    return {name for file in sources for name in KERNEL_DEFINITION.findall(file.read_text())}


def scaled(tokens: int, scale: float) -> int:
    return max(round(tokens * scale), 2)


def server_spec(arm: str, model: str, device: Device, scale: float) -> ServerSpec:
    engine: dict[str, Any] = {
        "load_format": "dummy",
        "kv_cache_dtype": KV_CACHE_DTYPE,
        "max_model_len": scaled(LONGEST_PROMPT_TOKENS, scale) + 2 * OUTPUT_TOKENS,
        "max_num_seqs": MAX_STREAMS,
        "max_num_batched_tokens": max(scaled(STEP_TOKENS, scale), 4 * MAX_STREAMS),
        "enable_prefix_caching": False,
        "jit_monitor_verbose": True,
    }
    if device == "cpu":
        engine |= {"dtype": "float16", "kv_cache_memory_bytes": 2**26}
        return ServerSpec(model, engine, patches=PATCHES[arm])
    engine |= {
        "kv_cache_memory_bytes": KV_CACHE_BYTES[arm],
        # In float32, eight streams with three drafts would hold 4.5 GiB of GDN states.
        "mamba_ssm_cache_dtype": "float16",
        "gpu_memory_utilization": 0.2,
        "speculative_config": {
            "method": "mtp",
            "num_speculative_tokens": 3,
            "rejection_sample_method": "synthetic",
            "synthetic_acceptance_length": 3.2,
        },
    }
    # Spares stock's GDN kernels their autotuning, which is most of a cold boot.
    env = {"VLLM_TRITON_FORCE_FIRST_CONFIG": "1"}
    return ServerSpec(model, engine, env=env, patches=PATCHES[arm], consumer_kernels=True)


def send_traffic(client: Client, scale: float, measured: dict[str, Any]) -> None:
    """Fills `measured` as it goes, so that a server's crash loses nothing measured before it."""
    text = filler(client, scaled(LONGEST_PROMPT_TOKENS, scale), "serving-compiles")
    deadline = time.monotonic() + TRAFFIC_SECONDS

    def first_token_seconds(tokens: int) -> float:
        prompt = text[: scaled(tokens, scale)]
        answer = client.generate(prompt, scaled(OUTPUT_TOKENS, scale), timeout=TRAFFIC_SECONDS)
        return round(answer.first_token_seconds, 3)

    measured["first_ttft_s"] = first_token_seconds(TIMED_PROMPT_TOKENS)
    measured["later_ttft_s"] = [
        first_token_seconds(TIMED_PROMPT_TOKENS) for _ in range(TIMED_PROMPTS - 1)
    ]
    with ThreadPoolExecutor(MAX_STREAMS) as streams:
        for batch in BATCHES:
            if time.monotonic() > deadline:
                break
            list(streams.map(first_token_seconds, batch))
            measured["batches_served"] += 1


def read_log(log: str) -> dict[str, Any]:
    """Returns what the log says of the warm-up, and of each kernel compiled while serving."""
    compiles = Counter(COMPILE.findall(log))
    ours = our_kernel_names()
    warm_up = WARM_UP.search(log)
    return {
        "monitor_on": MONITOR_ON in log,
        "warm_up_s": float(warm_up[1]) if warm_up else None,
        "warm_up_failed": WARM_UP_FAILED in log,
        "our_compiles": {name: count for name, count in compiles.items() if name in ours},
        "vllm_compiles": {name: count for name, count in compiles.items() if name not in ours},
    }


def boot(server: LocalServer) -> dict[str, Any]:
    """Waits for the server, and returns its boot time or the cause of its failure."""
    cause = wait_for_boot(server)
    if cause is not None:
        return {"error": cause}
    return {"boot_s": round(server.boot_seconds or 0)}


def serve(server: LocalServer, scale: float) -> dict[str, Any]:
    """Sends the traffic, and returns its timings and how often each patch engaged."""
    measured: dict[str, Any] = {"batches_served": 0}
    try:
        send_traffic(server.client, scale, measured)
    except ServerError as error:
        measured["error"] = server.failure_cause(error)
    return measured | {"engaged": receipts.engagement_counts(server.receipts())}


def main(model: str, only: list[str], output: Path, scale: float, logs: Path | None) -> None:
    device: Device = "cuda" if gpus.list_visible({}) else "cpu"
    arms = {arm: server_spec(arm, model, device, scale) for arm in only}
    settings = {"model": model, "scale": scale, "batches": BATCHES}
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        servers = {}
        for arm, spec in arms.items():
            empty_cache_env = {"TRITON_CACHE_DIR": str(Path(scratch, f"triton-{arm}"))}
            log = (logs or Path(scratch)) / f"serving-compiles-{arm}.log"
            log.unlink(missing_ok=True)
            cold_spec = replace(spec, env=spec.env | empty_cache_env)
            server = LocalServer(cold_spec, device, log, timeout=BOOT_SECONDS, alone=False)
            servers[arm] = stack.enter_context(server)
        with ThreadPoolExecutor(len(servers)) as pool:
            boots = list(pool.map(boot, servers.values()))
        results = []
        for (arm, server), boot_result in zip(servers.items(), boots, strict=True):
            served = {} if "error" in boot_result else serve(server, scale)
            logged = read_log(server.log.read_text(errors="replace"))
            results.append({"arm": arm, "engine": server.engine} | boot_result | served | logged)
            # After each arm, as the next may run out of time.
            write_record(output, results, **settings)
            print(results[-1], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", default=synthetic.SHAPE_27B, help="on a GPU it needs an MTP layer"
    )
    parser.add_argument("--only", nargs="+", choices=list(PATCHES), default=list(PATCHES))
    parser.add_argument("--output", type=Path, default=Path("data/serving-compiles.json"))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every length")
    parser.add_argument("--logs", type=Path, help="a folder that keeps the servers' logs")
    main(**vars(parser.parse_args()))
