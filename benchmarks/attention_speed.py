"""Served decode and first token at long contexts: GL3 beside stock, for each cache.

    python benchmarks/attention_speed.py data/attention-speed.json [--only GROUP ...] [--logs DIR]

It needs 80 GB of GPU memory, and FlashInfer for stock's FP8 cache. A group's servers boot together,
on an RTX 3090's kernels, and take turns to answer the same requests. Weights are dummies, and
acceptance is synthetic.
"""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import decode_speed
from decode_speed import DFLASH2, MTP, SYNTHETIC, boot_facts, parse_arguments, random_prompt
from record import write_record
from side_by_side import booted

from genesis_lab.privacy import make_scrubber
from genesis_lab.server import log_stats, synthetic
from genesis_lab.server.client import ServerError
from genesis_lab.server.command import GIB
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec

SHORT, MEDIUM, LONG = 4096, 32768, 100_000
OUTPUT_TOKENS = 512
FP8 = {"kv_cache_dtype": "fp8"}
INT8 = {"kv_cache_dtype": "int8_per_token_head"}
TURBOQUANT = {"kv_cache_dtype": "turboquant_k8v4"}
FLASHINFER = {
    "attention_config": {"backend": "FLASHINFER"},
    "speculative_config": {"attention_backend": "FLASHINFER"},
}
TURBOQUANT_PATCHES = ("GL3", "P38", "P40", "P67")


@dataclass(frozen=True)
class Arm:
    spec: ServerSpec
    contexts: tuple[int, ...]


def make_arm(
    model_and_engines: tuple[Any, ...],
    patches: tuple[str, ...],
    contexts: tuple[int, ...],
    cache_gib: float,
    env: dict[str, str] | None = None,
) -> Arm:
    sizes = {
        "max_model_len": max(contexts) + 1024,
        "kv_cache_memory_bytes": int(cache_gib * GIB),
    }
    spec = decode_speed.make_arm(*model_and_engines, sizes, env=env).spec
    return Arm(replace(spec, patches=patches), contexts)


def make_groups() -> dict[str, dict[str, Arm]]:
    """Returns the arms of each group."""
    qwen = synthetic.SHAPE_27B, MTP
    dflash2 = synthetic.SHAPE_27B, {"speculative_config": DFLASH2 | SYNTHETIC}
    moe = synthetic.SHAPE_35B_INT4, MTP
    # Short steps, since each sliding layer keeps two of them beside its window.
    gemma = synthetic.SHAPE_GEMMA_31B, {"max_num_batched_tokens": 1024}
    sm86 = {"GENESIS_LAB_AMPERE_PATH": "1"}
    gl3, medium, longer = ("GL3",), (MEDIUM,), (MEDIUM, LONG)
    return {
        "BF16": {
            "BF16, stock": make_arm(qwen, (), (SHORT, *longer), 7.5),
            "BF16, recommended": make_arm(qwen, ("recommended",), (SHORT, *longer), 7.5),
            "BF16, fast": make_arm(qwen, ("fast",), (SHORT,), 1.25),
        },
        "INT8": {
            "INT8, stock": make_arm((*qwen, INT8), (), medium, 2.25),
            "INT8, GL3": make_arm((*qwen, INT8), gl3, medium, 2.25),
            "BF16, stock on FlashInfer": make_arm((*qwen, FLASHINFER), (), longer, 7.5),
        },
        "FP8": {
            "FP8, stock": make_arm((*qwen, FP8, FLASHINFER), (), (LONG,), 4.25),
            "FP8, GL3": make_arm((*qwen, FP8), gl3, longer, 4.25),
            "DFlash2, TurboQuant": make_arm((*dflash2, TURBOQUANT), TURBOQUANT_PATCHES, medium, 4),
        },
        "DFlash2": {
            "DFlash2, stock": make_arm(dflash2, (), medium, 6),
            "DFlash2, GL3": make_arm(dflash2, gl3, medium, 6),
        },
        "35B": {
            "35B, stock": make_arm(moe, (), medium, 2),
            "35B, GL3": make_arm(moe, gl3, medium, 2),
        },
        "Gemma": {
            "Gemma BF16, stock": make_arm(gemma, (), medium, 5.5, sm86),
            "Gemma FP8, stock": make_arm((*gemma, FP8), (), medium, 3, sm86),
            "Gemma FP8, GL3": make_arm((*gemma, FP8), gl3, medium, 3, sm86),
            "Gemma TurboQuant, GL3": make_arm(
                (*gemma, TURBOQUANT), TURBOQUANT_PATCHES, medium, 3, sm86
            ),
        },
    }


def time_request(server: LocalServer, context: int) -> dict[str, float]:
    """Returns the decode speed and the time to the first token. The seed fixes the acceptance."""
    answer = server.client.generate(random_prompt(context, 1), OUTPUT_TOKENS, seed=1)
    return {
        "tok_s": round(answer.decode_tokens / answer.decode_seconds, 1),
        "first_token_seconds": round(answer.first_token_seconds, 2),
    }


def measure_arm(arm: Arm, server: LocalServer) -> dict[str, Any]:
    # Two steps of prefill and some of decode, so that stock compiles nothing while it is timed.
    server.client.generate(random_prompt(4500, 0), 16)
    return {
        "contexts": {context: time_request(server, context) for context in arm.contexts},
        "engaged": decode_speed.counts(server),
    }


def measure(arms: dict[str, Arm], logs: Path) -> Iterator[dict[str, Any]]:
    """Boots the arms side by side, and yields the row of each."""
    scrub = make_scrubber(os.environ)
    with booted({name: arm.spec for name, arm in arms.items()}, "cuda", logs) as servers:
        for name, (server, cause) in servers.items():
            row: dict[str, Any] = {"arm": name, "env": server.spec.env} | boot_facts(server)
            if cause is None:
                memory = log_stats.memory_stats(server.log.read_text(errors="replace"))
                try:
                    row |= {"cache_tokens": memory.cache_tokens} | measure_arm(arms[name], server)
                except ServerError as error:
                    cause = server.failure_cause(error)
            yield row if cause is None else row | {"cause": scrub(cause)}


def main() -> None:
    groups = make_groups()
    arguments = parse_arguments(__doc__, list(groups))
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for group in arguments.only:
            for row in measure(groups[group], arguments.logs or Path(scratch)):
                print(row["arm"], row.get("cause") or row["contexts"], flush=True)
                results.append(row)
                write_record(
                    arguments.target,
                    results,
                    output_tokens=OUTPUT_TOKENS,
                    acceptance_length=decode_speed.ACCEPTANCE_LENGTH,
                )


if __name__ == "__main__":
    main()
