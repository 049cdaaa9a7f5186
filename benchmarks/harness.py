"""What the harness itself costs, and whether its figures are those of `vllm bench serve`.

    python benchmarks/harness.py data/harness.json RUN_FOLDER

It measures `identical-arms` into the folder, which must be new. A sweep's own time is that of its
servers, from launch until ready and from told to stop until gone, and of its requests. The rest is
the harness's.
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

EXPERIMENT, TURNS, PROMPTS, TOKENS = "identical-arms", 4, 3, 32


def overhead(folder: Path) -> dict[str, Any]:
    spans: list[tuple[float, float]] = []

    def timed(stock: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        started = time.monotonic()
        try:
            return stock(*arguments, **options)
        finally:
            spans.append((started, time.monotonic()))

    for owner, name in ((Client, "generate"), (Client, "replay"), (Process, "stop")):
        around(owner, name)(timed)
    started = time.monotonic()
    run = executor.execute(SEARCH, registry.load_experiment(EXPERIMENT), folder)
    total, busy, until = time.monotonic() - started, 0.0, 0.0
    # The reference's requests overlap.
    for first, last in sorted(spans):
        busy, until = busy + max(last - max(first, until), 0), max(until, last)
    rest = total - busy - sum(trial.boot_seconds or 0 for trial in run.trials)
    return {"work": "overhead", "boots": len(run.trials), "seconds": total, "harness_seconds": rest}


def tokenizer_folder(server: LocalServer) -> Path:
    """The snapshot that is served. Given a name, `vllm bench` would read the head of `main`."""
    revision = server.engine.get("revision")
    return Path(hf_hub_download(server.spec.model, "tokenizer.json", revision=revision)).parent


def theirs(server: LocalServer, scratch: Path) -> dict[str, float]:
    options = {
        "base-url": server.url,
        "model": server.spec.model,
        "tokenizer": tokenizer_folder(server),
        "dataset-name": "custom",
        "dataset-path": scratch / "prompts.jsonl",
        "custom-output-len": TOKENS,
        "num-prompts": PROMPTS,
        "max-concurrency": 1,
        "temperature": 0,
        "result-filename": scratch / "result.json",
    }
    words = [sys.executable, "-m", "vllm.entrypoints.cli.main", "bench", "serve", "--save-result"]
    words += ["--ignore-eos", *(f"--{name}={value}" for name, value in options.items())]
    env = command.environment(server.spec, server.device, dict(os.environ))
    subprocess.run(words, env=env, check=True, stdout=subprocess.DEVNULL)
    result = json.loads((scratch / "result.json").read_text())
    found = result["mean_tpot_ms"], result["mean_ttft_ms"], result["total_input_tokens"]
    return dict(zip(("token_ms", "first_token_ms", "prompt_tokens"), found, strict=True))


def ours(client: Client, questions: list[str]) -> dict[str, float]:
    prompts = [client.tokenize_chat([{"role": "user", "content": text}]) for text in questions]
    answers = [client.generate(prompt, TOKENS) for prompt in prompts]
    return {
        "token_ms": 1000 * statistics.mean(a.decode_seconds / a.decode_tokens for a in answers),
        "first_token_ms": 1000 * statistics.mean(a.first_token_seconds for a in answers),
        "prompt_tokens": sum(answer.prompt_tokens for answer in answers),
    }


def agreement() -> list[dict[str, Any]]:
    """The two take turns on one server. The prompts are too short for the prefix cache."""
    spec, questions = (
        registry.load_experiment(EXPERIMENT).servers["stock"],
        list(QUESTIONS["prose"][:PROMPTS]),
    )
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        lines = (json.dumps({"prompt": text}) + "\n" for text in questions)
        (scratch / "prompts.jsonl").write_text("".join(lines))
        with LocalServer(spec, choose_device("auto", spec), scratch / "log") as server:
            server.wait_until_ready()
            ours(server.client, questions[:1])
            turns = (
                {"ours": ours(server.client, questions), "vllm": theirs(server, scratch)}
                for _ in range(TURNS)
            )
            return [{"work": "agreement"} | turn for turn in turns]


if __name__ == "__main__":
    results = [*agreement(), overhead(Path(sys.argv[2]))]
    print(*results, sep="\n")
    write_record(Path(sys.argv[1]), results)
