"""What the harness itself costs, and whether its figures are those of `vllm bench serve`.

    python benchmarks/harness.py data/harness.json RUN_FOLDER

It runs `identical-arms` into the folder, which must be new. The harness's time is what is left
after the servers' boots, their requests and their shutdowns.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from record import write_record

from genesis_lab.overlay.hooks import around
from genesis_lab.runs import executor
from genesis_lab.server import command
from genesis_lab.server.client import Client
from genesis_lab.server.local import LocalServer, choose_device
from genesis_lab.server.process import Process
from genesis_lab.studies import registry
from genesis_lab.studies.ablation.search import SEARCH
from genesis_lab.workloads.prompts import QUESTIONS

EXPERIMENT = "identical-arms"
TURNS = 4
NUM_PROMPTS = 3
OUTPUT_TOKENS = 32


def covered_seconds(intervals: list[tuple[float, float]]) -> float:
    """Returns the length of the intervals' union. The reference's requests overlap."""
    seconds = 0.0
    covered_until = 0.0
    for start, end in sorted(intervals):
        seconds += max(end - max(start, covered_until), 0)
        covered_until = max(covered_until, end)
    return seconds


def measure_overhead(folder: Path) -> dict[str, Any]:
    """Runs the experiment, and returns its whole time and the part that the harness took."""
    server_intervals: list[tuple[float, float]] = []

    def timed(method: Callable[..., object], *args: object, **kwargs: object) -> object:
        start = time.monotonic()
        try:
            return method(*args, **kwargs)
        finally:
            server_intervals.append((start, time.monotonic()))

    for owner, name in ((Client, "generate"), (Client, "replay"), (Process, "stop")):
        around(owner, name)(timed)
    started = time.monotonic()
    run = executor.execute(SEARCH, registry.load_experiment(EXPERIMENT), folder)
    total_seconds = time.monotonic() - started
    boot_seconds = sum(trial.boot_seconds or 0 for trial in run.trials)
    return {
        "work": "overhead",
        "boots": len(run.trials),
        "seconds": total_seconds,
        "harness_seconds": total_seconds - covered_seconds(server_intervals) - boot_seconds,
    }


def tokenizer_folder(server: LocalServer) -> Path:
    """Returns the snapshot being served. Given a name, `vllm bench` would read the head of main."""
    revision = server.engine.get("revision")
    return Path(hf_hub_download(server.spec.model, "tokenizer.json", revision=revision)).parent


def time_with_vllm_bench(server: LocalServer, scratch: Path) -> dict[str, float]:
    """Returns the mean TPOT and TTFT that `vllm bench serve` measures on the scratch prompts."""
    options = {
        "base-url": server.url,
        "model": server.spec.model,
        "tokenizer": tokenizer_folder(server),
        "dataset-name": "custom",
        "dataset-path": scratch / "prompts.jsonl",
        "custom-output-len": OUTPUT_TOKENS,
        "num-prompts": NUM_PROMPTS,
        "max-concurrency": 1,
        "temperature": 0,
        "result-filename": scratch / "result.json",
    }
    argv = [sys.executable, "-m", "vllm.entrypoints.cli.main", "bench", "serve"]
    argv += ["--save-result", "--ignore-eos"]
    argv += [f"--{name}={value}" for name, value in options.items()]
    env = command.environment(server.spec, server.device, dict(os.environ))
    subprocess.run(argv, env=env, check=True, stdout=subprocess.DEVNULL)
    result = json.loads((scratch / "result.json").read_text())
    return {
        "token_ms": result["mean_tpot_ms"],
        "first_token_ms": result["mean_ttft_ms"],
        "prompt_tokens": result["total_input_tokens"],
    }


def time_with_our_client(client: Client, questions: list[str]) -> dict[str, float]:
    """Returns the mean TPOT and TTFT that our client measures."""
    prompts = [client.tokenize_chat([{"role": "user", "content": text}]) for text in questions]
    answers = [client.generate(prompt, OUTPUT_TOKENS) for prompt in prompts]
    tpot = statistics.mean(answer.decode_seconds / answer.decode_tokens for answer in answers)
    ttft = statistics.mean(answer.first_token_seconds for answer in answers)
    return {
        "token_ms": 1000 * tpot,
        "first_token_ms": 1000 * ttft,
        "prompt_tokens": sum(answer.prompt_tokens for answer in answers),
    }


def compare_clients() -> list[dict[str, Any]]:
    """Lets both clients take turns on one server, with prompts too short for the prefix cache."""
    spec = registry.load_experiment(EXPERIMENT).servers["stock"]
    questions = list(QUESTIONS["prose"][:NUM_PROMPTS])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        lines = (json.dumps({"prompt": text}) + "\n" for text in questions)
        (scratch / "prompts.jsonl").write_text("".join(lines))
        with LocalServer(spec, choose_device("auto", spec), scratch / "log") as server:
            server.wait_until_ready()
            # A warm-up.
            time_with_our_client(server.client, questions[:1])
            return [
                {
                    "work": "agreement",
                    "ours": time_with_our_client(server.client, questions),
                    "vllm": time_with_vllm_bench(server, scratch),
                }
                for _ in range(TURNS)
            ]


if __name__ == "__main__":
    results = [*compare_clients(), measure_overhead(Path(sys.argv[2]))]
    print(*results, sep="\n")
    write_record(Path(sys.argv[1]), results)
