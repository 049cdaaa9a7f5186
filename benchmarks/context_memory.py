"""The cache that vLLM gives the 27B shape on an emulated 24 GB card, with GL8 and GL13 and without.

    python benchmarks/context_memory.py data/context-memory.json [--only ARM ...] [--logs FOLDER]

Each server boots alone, since vLLM measures its CUDA graphs by the GPU's free memory.
"""

import tempfile
from dataclasses import asdict
from pathlib import Path

from decode_counts import memory_stats
from decode_speed import parse_arguments
from record import write_record
from side_by_side import booted

from genesis_lab.server import synthetic
from genesis_lab.server.spec import ServerSpec

CARD_GIB = 23.3
ENGINE = {
    "load_format": "dummy",
    "max_model_len": 32768,
    "max_num_batched_tokens": 2048,
    "kv_cache_dtype": "int8_per_token_head",
    "speculative_config": {"method": "mtp", "num_speculative_tokens": 3},
}
ARMS = {
    f"{sequences} sequences, {name}": ServerSpec(
        synthetic.SHAPE_27B,
        ENGINE | {"max_num_seqs": sequences},
        env,
        ("recommended",),
        card_gib=CARD_GIB,
        consumer_kernels=True,
    )
    for sequences in (4, 16)
    for name, env in {"without": {"GENESIS_DISABLE_GL13": "1"}, "with": {}}.items()
}


def measure(name: str, logs: Path) -> dict[str, object]:
    spec = ARMS[name]
    with booted({name: spec}, "cuda", logs) as servers:
        server, cause = servers[name]
        row = {"arm": name, "model": spec.model, "engine": server.engine, "env": spec.env}
        return row | {"cause": cause} | asdict(memory_stats(server))


def main() -> None:
    arguments = parse_arguments(__doc__, list(ARMS))
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            results.append(measure(name, arguments.logs or Path(scratch)))
            write_record(arguments.target, results, card_gib=CARD_GIB)


if __name__ == "__main__":
    main()
