"""What GL7 costs on real weights, served, beside the same INT4 checkpoint on Marlin.

    python benchmarks/int8_quality.py data/int8-quality.json [--logs FOLDER]

The checkpoints are SmolLM2, rounded by `int4_checkpoint.py`. Their layers are too small for GL7 to
take by itself, so it is told to take every step of 32 tokens or more.
"""

import argparse
import inspect
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data import topics
from typing import Any

import int4_checkpoint
from decode_speed import COUNTING_ENV
from questions import MODELS
from record import write_record
from side_by_side import booted

from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads import needles
from genesis_lab.workloads.perplexity import Perplexity
from genesis_lab.workloads.prompts import PASSAGE_TOKENS, Workload

# One has negative scales, and the other zero points.
CHECKPOINTS = dict(zip(MODELS, [("auto-round", 64), ("awq", 32)], strict=True))
ENGINE = {
    "max_model_len": 4096,
    "max_num_seqs": 1,
    "max_num_batched_tokens": 4128,
    "enable_prefix_caching": False,
    "kv_cache_memory_bytes": 2**28,
    "gpu_memory_utilization": 0.02,
    "enforce_eager": True,
}
NEEDLES = Workload(kind="needle", prompt_tokens=2048, requests=16, output_tokens=32)


def make_specs(folder: Path) -> dict[str, ServerSpec]:
    def spec(engine: dict[str, Any], env: dict[str, str], *patches: str) -> ServerSpec:
        env = env | {"GENESIS_LAB_AMPERE_PATH": "1"}
        return ServerSpec(str(folder), ENGINE | engine, env, patches, consumer_kernels=True)

    return {
        "Marlin": spec({}, {}),
        "fast": spec({}, {"GENESIS_GL7_MIN_ROWS": "32"}, "fast"),
        "plain INT8": spec({"worker_extension_cls": "plain_int8.Extension"}, COUNTING_ENV),
    }


def texts(folder: Path) -> list[Workload]:
    """Returns our default text, and the prose and code that Python ships with."""
    (folder / "prose").write_text("\n".join(topics.topics.values()))
    (folder / "code").write_text(inspect.getsource(argparse))
    return [
        Workload(kind="perplexity"),
        Workload(kind="perplexity", file=str(folder / "prose"), requests=16),
        Workload(kind="perplexity", file=str(folder / "code"), requests=8),
    ]


def recalled_needles(server: LocalServer) -> list[bool]:
    recalled = []
    for request in range(NEEDLES.requests):
        prompt = NEEDLES.prompt(server.client, 0, request)
        answer = server.client.detokenize(server.client.generate(prompt, 12).token_ids)
        recalled.append(needles.passphrase(0, request) in answer)
    return recalled


def score(server: LocalServer, workloads: list[Workload]) -> dict[str, Any]:
    result = Perplexity([(workload, PASSAGE_TOKENS) for workload in workloads])(server)
    blocks = (text["blocks"] for text in result["texts"])
    return {
        "blocks": dict(zip(("default", "prose", "code"), blocks, strict=True)),
        "int8_products": result["engaged"].get("GL7", 0),
        "needles": recalled_needles(server),
    }


def measure(scratch: Path, logs: Path) -> Iterator[dict[str, Any]]:
    specs = {}
    rows = {}
    for model, (format_, group_size) in CHECKPOINTS.items():
        short_name = model.partition("/")[2]
        source = f"{model}@{MODELS[model]}"
        folder = int4_checkpoint.write(source, scratch / short_name, format_, group_size)
        for arm, spec in make_specs(folder).items():
            name = f"{short_name}, {arm}"
            specs[name] = spec
            rows[name] = {"model": model, "format": format_, "group_size": group_size, "arm": arm}
    workloads = texts(scratch)
    with booted(specs, "cuda", logs) as servers, ThreadPoolExecutor(len(specs)) as pool:
        causes = {name: cause for name, (_, cause) in servers.items() if cause}
        assert not causes, causes
        scores = pool.map(lambda name: score(servers[name][0], workloads), specs)
        yield from (rows[name] | result for name, result in zip(specs, scores, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path)
    parser.add_argument("--logs", type=Path, help="a folder that keeps the servers' logs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = list(measure(Path(scratch), arguments.logs or Path(scratch)))
    write_record(arguments.target, results, passage_tokens=PASSAGE_TOKENS)


if __name__ == "__main__":
    main()
