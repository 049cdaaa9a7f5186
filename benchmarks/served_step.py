"""Where the GPU's time goes in a served decode step, for each arm of `turboquant-vs-bf16`.

    python benchmarks/served_step.py data/served-step.json

vLLM's own profiler traces a few steps after a long prompt. Tracing stretches the gaps between
kernels, so trust the kernels' times here and the experiment's speeds.
"""

import contextlib
import gzip
import json
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
from record import write_record

from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies import registry
from genesis_lab.workloads.prompts import Workload

PROMPT_TOKENS, STEPS = 131072, 20


def profiled(spec: ServerSpec, folder: Path) -> ServerSpec:
    prefill_steps = PROMPT_TOKENS // (spec.engine["max_num_batched_tokens"] - 8) + 1
    profiler = {
        "profiler": "torch",
        "torch_profiler_dir": str(folder),
        "torch_profiler_with_stack": False,
        "torch_profiler_dump_cuda_time_total": False,
        "ignore_frontend": True,
        "delay_iterations": prefill_steps + 10,
        "max_iterations": STEPS,
    }
    return replace(spec, engine=spec.engine | {"profiler_config": profiler})


def trace(server: LocalServer, folder: Path) -> list[dict[str, Any]]:
    prompt = Workload(kind="length", prompt_tokens=PROMPT_TOKENS).prompt(server.client, 0, 0)
    with httpx.Client(base_url=server.url, timeout=600, trust_env=False) as http:
        http.post("/start_profile").raise_for_status()
        server.client.generate(prompt, 256)
        http.post("/stop_profile").raise_for_status()
    (file,) = folder.rglob("*.json.gz")
    return list(json.loads(gzip.decompress(file.read_bytes()))["traceEvents"])


def summary(events: list[dict[str, Any]]) -> dict[str, Any]:
    """For one step: the GPU's busy and whole time, and each kernel's calls and time."""
    kernels = sorted((e for e in events if e.get("cat") == "kernel"), key=lambda e: e["ts"])
    # Whole steps: from one launch to another of the first kernel that runs once in each.
    calls = Counter(kernel["name"] for kernel in kernels)
    once = next(name for name, count in calls.items() if abs(count - STEPS) <= 2)
    marks = [index for index, kernel in enumerate(kernels) if kernel["name"] == once]
    first, last, steps = marks[2], marks[-1], len(marks) - 3
    times: Counter[str] = Counter()
    calls, busy, busy_until = Counter(), 0.0, 0.0
    for kernel in kernels[first:last]:
        name, end = kernel["name"][:80], kernel["ts"] + kernel["dur"]
        times[name] += kernel["dur"]
        calls[name] += 1
        busy += max(end - max(kernel["ts"], busy_until), 0)
        busy_until = max(busy_until, end)
    return {
        "step_us": round((kernels[last]["ts"] - kernels[first]["ts"]) / steps),
        "busy_us": round(busy / steps),
        "kernels": {
            n: [round(calls[n] / steps, 1), round(t / steps, 1)] for n, t in times.most_common()
        },
    }


def main(target: Path) -> None:
    arms = registry.load_experiment("turboquant-vs-bf16").servers
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folders, servers = [Path(scratch, str(n)) for n in range(len(arms))], []
        for spec, folder in zip(arms.values(), folders, strict=True):
            log = folder.with_suffix(".log")
            servers.append(stack.enter_context(LocalServer(profiled(spec, folder), "cuda", log)))
        for server in servers:
            server.wait_until_ready()
        traces = list(map(trace, servers, folders))
    results = [{"arm": arm} | summary(events) for arm, events in zip(arms, traces, strict=True)]
    write_record(target, results, prompt_tokens=PROMPT_TOKENS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
