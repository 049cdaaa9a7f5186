"""What a long step costs on the large shapes, and what GL8 and GL13 cost when nothing is copied.

    python benchmarks/context_step.py data/context-step.json [--only ARM ...] [--logs FOLDER]

It needs 80 GB of GPU memory. The servers of one comparison boot side by side, on an RTX 3090's
kernels, and take turns. Weights are dummies, so each server follows written answers, and only the
times of its steps mean something.
"""

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from decode_counts import decode_counts, follow, memory_stats
from decode_speed import (
    COUNTING_ENV,
    DFLASH2,
    call_worker,
    parse_arguments,
    random_prompt,
)
from record import write_record
from side_by_side import booted

from genesis_lab.server import synthetic
from genesis_lab.server.command import GIB
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads.streams import map_concurrently

CONTEXT = 32768
TURNS = 3
ENGINE = {
    "load_format": "dummy",
    "max_model_len": CONTEXT + 2048,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 4128,
    "kv_cache_memory_bytes": 7 * GIB,
    "gpu_memory_utilization": 0.1,
    "enable_trace_replay": True,
    "enable_scale_out": True,
    "worker_extension_cls": "state_bytes.Extension",
}
MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}
DFLASH = {"speculative_config": DFLASH2, "max_num_seqs": 2, "kv_cache_memory_bytes": 5 * GIB}
NO_DRAFTS = {"kv_cache_memory_bytes": 4 * GIB}
INT8_CACHE = {"kv_cache_dtype": "int8_per_token_head", "kv_cache_memory_bytes": 4 * GIB}
NGRAM = {
    "speculative_config": {"method": "ngram", "num_speculative_tokens": 15, "prompt_lookup_max": 5},
    "max_num_seqs": 2,
    "kv_cache_memory_bytes": 6 * GIB,
}


def arm(model: str, engine: dict[str, Any], with_both: bool = False) -> ServerSpec:
    """Returns a server under `recommended`, with or without both GL8 and GL13."""
    patches = ("recommended", "GL8") if with_both else ("recommended",)
    env = COUNTING_ENV if with_both else COUNTING_ENV | {"GENESIS_DISABLE_GL13": "1"}
    return ServerSpec(model, ENGINE | engine, env, patches, consumer_kernels=True)


# Arms whose names begin alike boot together.
ARMS = {
    "35B, without": arm(synthetic.SHAPE_35B_INT4, MTP | INT8_CACHE),
    "35B, with": arm(synthetic.SHAPE_35B_INT4, MTP | INT8_CACHE, with_both=True),
    "27B, no speculation": arm(synthetic.SHAPE_27B, NO_DRAFTS),
    "27B, without": arm(synthetic.SHAPE_27B, MTP),
    "27B, with": arm(synthetic.SHAPE_27B, MTP, with_both=True),
    "DFlash2, without": arm(synthetic.SHAPE_27B, DFLASH),
    "DFlash2, with": arm(synthetic.SHAPE_27B, DFLASH, with_both=True),
    "DFlash2, n-gram in its place": arm(synthetic.SHAPE_27B, NGRAM),
}


def new_text(prompt: list[int]) -> list[int]:
    return random_prompt(100, seed=prompt[0])


def edited_copy(prompt: list[int]) -> list[int]:
    """Replaces a token so often that the drafter never rests."""
    return [1 if index % 200 == 199 else token for index, token in enumerate(prompt[:1000])]


@dataclass(frozen=True)
class Load:
    answer: Callable[[list[int]], list[int]]
    prompt_tokens: int = CONTEXT
    fills_batch: bool = False


LOADS = {
    "new text": Load(new_text),
    "edited copy": Load(edited_copy),
    "new text, full batch": Load(new_text, prompt_tokens=64, fills_batch=True),
}


def looks_up(spec: ServerSpec) -> bool:
    return "GL8" in spec.plan.settings or spec.speculation.get("method") == "ngram"


def take_turn(server: LocalServer, load: Load) -> dict[str, float]:
    streams = server.engine["max_num_seqs"] if load.fills_batch else 1

    def ask(stream: int) -> None:
        prompt = random_prompt(load.prompt_tokens, stream)
        follow(server, prompt, load.answer(prompt), salt="prefilled once")

    with decode_counts(server) as counts:
        map_concurrently(ask, range(streams), streams)
    return counts


def measure(names: list[str], logs: Path) -> Iterator[dict[str, Any]]:
    specs = {name: ARMS[name] for name in names}
    with booted(specs, "cuda", logs) as booting:
        yield from ({"arm": name, "cause": cause} for name, (_, cause) in booting.items() if cause)
        servers = {name: server for name, (server, cause) in booting.items() if not cause}
        turns: dict[str, dict[str, list[dict[str, float]]]] = {name: {} for name in servers}
        for load_name, load in LOADS.items():
            # Without a lookup, a copy's steps are those of new text.
            takers = [name for name in servers if load.answer is new_text or looks_up(ARMS[name])]
            if not takers:
                continue
            warm_up = [servers[name] for name in takers]
            map_concurrently(functools.partial(take_turn, load=load), warm_up, len(takers))
            for _, name in itertools.product(range(TURNS), takers):
                turns[name].setdefault(load_name, []).append(take_turn(servers[name], load))
        for name, server in servers.items():
            memory = memory_stats(server)
            yield {
                "arm": name,
                "model": server.spec.model,
                "patches": list(server.spec.plan.settings),
                "engine": server.engine,
                "weights_gib": memory.weights_gib,
                "cache_tokens": memory.cache_tokens,
                "state_bytes": int(call_worker(server, "state_bytes")),
                "loads": turns[name],
            }


def main() -> None:
    arguments = parse_arguments(__doc__, list(ARMS))
    results: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as scratch:
        for _, names in itertools.groupby(arguments.only, key=lambda name: name.split(",")[0]):
            results += measure(list(names), arguments.logs or Path(scratch))
            write_record(arguments.target, results, context=CONTEXT)


if __name__ == "__main__":
    main()
