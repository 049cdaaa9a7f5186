"""Where vLLM says that the memory went, on each large shape, and the cache that it then sized.

    python benchmarks/boot_memory.py data/boot-memory.json [--only ARM ...] [--logs FOLDER]

The allowances of `fit` come from the arms named "allowance". The others test it, at other
settings. Each server boots alone on an emulated card, since vLLM measures by the GPU's free memory.
"""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from decode_counts import memory_stats
from decode_speed import parse_arguments
from record import write_record
from side_by_side import booted

from genesis_lab.server import synthetic
from genesis_lab.server.spec import ServerSpec

# What a ballast leaves free, for a card of 24 GB and one of 32.
SMALL_CARD_GIB, LARGE_CARD_GIB = 23.3, 31.0
MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}
DFLASH2 = {
    "speculative_config": {
        "method": "dflash",
        "model": synthetic.DFLASH2_27B,
        "num_speculative_tokens": 7,
    }
}
INT8 = {"kv_cache_dtype": "int8_per_token_head"}
# The tower's heads are of size 72, for which the measuring machine's FlashAttention has no kernel.
VISION = {"mm_encoder_attn_backend": "TORCH_SDPA"}


def _spec(
    model: str,
    engine: dict[str, Any],
    *,
    tokens: int,
    sequences: int,
    step: int,
    preset: str | None = None,
    card_gib: float = LARGE_CARD_GIB,
) -> ServerSpec:
    sizes = {"max_model_len": tokens, "max_num_seqs": sequences, "max_num_batched_tokens": step}
    return ServerSpec(
        model,
        {"load_format": "dummy"} | sizes | engine,
        patches=(preset,) if preset else (),
        card_gib=card_gib,
        consumer_kernels=True,
    )


ARMS = {
    "allowance, 35B": _spec(synthetic.SHAPE_35B_INT4, MTP, tokens=32768, sequences=4, step=4128),
    "allowance, Gemma": _spec(synthetic.SHAPE_GEMMA_31B, {}, tokens=8192, sequences=4, step=4128),
    "allowance, DFlash2": _spec(synthetic.SHAPE_27B, DFLASH2, tokens=8192, sequences=2, step=4128),
    "allowance, vision": _spec(
        synthetic.SHAPE_27B_VISION, VISION, tokens=16384, sequences=4, step=4128
    ),
    "allowance, 64 sequences": _spec(
        synthetic.SHAPE_27B, INT8, tokens=8192, sequences=64, step=2048, preset="recommended"
    ),
    "check, 35B": _spec(
        synthetic.SHAPE_35B_INT4,
        MTP | INT8,
        tokens=65536,
        sequences=2,
        step=2048,
        preset="recommended",
    ),
    "check, Gemma": _spec(
        synthetic.SHAPE_GEMMA_31B, INT8, tokens=32768, sequences=2, step=2048, preset="recommended"
    ),
    "check, DFlash2": _spec(
        synthetic.SHAPE_27B,
        DFLASH2,
        tokens=16384,
        sequences=1,
        step=2048,
        preset="recommended",
        card_gib=SMALL_CARD_GIB,
    ),
    "check, vision": _spec(
        synthetic.SHAPE_27B_VISION,
        VISION | MTP | INT8,
        tokens=24576,
        sequences=2,
        step=2048,
        preset="recommended",
        card_gib=SMALL_CARD_GIB,
    ),
    "second check, DFlash2": _spec(
        synthetic.SHAPE_27B, DFLASH2, tokens=49152, sequences=4, step=3072, preset="recommended"
    ),
    "second check, vision": _spec(
        synthetic.SHAPE_27B_VISION,
        VISION | MTP,
        tokens=20480,
        sequences=1,
        step=4128,
        preset="recommended",
        card_gib=SMALL_CARD_GIB,
    ),
    "second check, MTP on 20 GB": _spec(
        synthetic.SHAPE_27B,
        MTP | INT8,
        tokens=4096,
        sequences=1,
        step=2048,
        preset="recommended",
        card_gib=19.3,
    ),
}


def measure(name: str, logs: Path) -> dict[str, object]:
    spec = ARMS[name]
    with booted({name: spec}, "cuda", logs) as servers:
        server, cause = servers[name]
        settings = {"model": spec.model, "engine": spec.engine, "patches": spec.patches}
        row = {"arm": name, **settings, "card_gib": spec.card_gib, "cause": cause}
        return row | asdict(memory_stats(server))


def main() -> None:
    arguments = parse_arguments(__doc__, list(ARMS))
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            results.append(measure(name, arguments.logs or Path(scratch)))
            write_record(arguments.target, results)


if __name__ == "__main__":
    main()
