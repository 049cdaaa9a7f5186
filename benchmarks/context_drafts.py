"""GL8 on real weights: SmolLM2-135M drafts for SmolLM2-360M, beside stock's ways to speculate.

    python benchmarks/context_drafts.py data/context-drafts.json [--only ARM ...] [--logs FOLDER]

The servers boot side by side, on an RTX 3090's kernels, and take turns to answer each request.
"""

import difflib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from decode_counts import decode_counts, follow
from decode_speed import parse_arguments
from questions import MODELS
from record import write_record
from side_by_side import booted

from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads.prompts import Workload
from genesis_lab.workloads.streams import map_concurrently

DRAFTER, TARGET = MODELS
ENGINE = {
    "max_model_len": 8192,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 2048,
    "kv_cache_memory_bytes": 2**30,
    "gpu_memory_utilization": 0.02,
    "enable_trace_replay": True,
    "enable_scale_out": True,
}
DRAFT_MODEL = {"method": "draft_model", "model": DRAFTER, "num_speculative_tokens": 3}
NGRAM = {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 5}


def server_spec(speculation: dict[str, Any] | None, *patches: str, **env: str) -> ServerSpec:
    engine = ENGINE | ({"speculative_config": speculation} if speculation else {})
    return ServerSpec(TARGET, engine, env, patches, consumer_kernels=True, commits=MODELS)


ON_EVERY_LOAD = {
    "no speculation": server_spec(None),
    "drafter": server_spec(DRAFT_MODEL),
    "drafter and GL8": server_spec(DRAFT_MODEL, "GL8"),
}
ARMS = ON_EVERY_LOAD | {
    "n-gram, 15 drafts": server_spec(NGRAM | {"num_speculative_tokens": 15}),
    "n-gram, 31 drafts": server_spec(NGRAM | {"num_speculative_tokens": 31}),
    "drafter and GL8, 63 drafts": server_spec(DRAFT_MODEL, "GL8", GENESIS_GL8_MAX_DRAFTS="63"),
    "drafter, GL8 and recommended": server_spec(DRAFT_MODEL, "GL8", "recommended"),
}
# More than any file has.
FILE_TOKENS = 1024


@dataclass(frozen=True)
class Load:
    workload: Workload
    # Whether the server is made to follow the written answer, in place of its own.
    is_replayed: bool = False
    on_every_arm: bool = False


def make_loads() -> dict[str, Load]:
    def files(kind: str, **more: Any) -> Workload:
        return Workload(**{"kind": kind, "requests": 4, "output_tokens": FILE_TOKENS} | more)

    return {
        "copy": Load(files("copy"), on_every_arm=True),
        "edit": Load(files("edit")),
        "edit, replayed": Load(files("edit"), is_replayed=True, on_every_arm=True),
        "agent, replayed": Load(files("agent", requests=3), is_replayed=True),
        "prose": Load(Workload(kind="prose", requests=6), on_every_arm=True),
        "code": Load(Workload(kind="code", requests=4)),
        "prose, 8 streams": Load(Workload(kind="prose", requests=32, streams=8)),
        "copy, 8 streams": Load(files("copy", requests=8, streams=8)),
    }


def take_turn(server: LocalServer, load: Load, requests: range) -> dict[str, Any]:
    """Returns the counts of these requests, and how like the written answers the replies are."""
    client, workload = server.client, load.workload
    prompts = {request: workload.prompt(client, 0, request) for request in requests}
    written = {
        request: client.tokenize(workload.written_answer(request) or "") for request in prompts
    }

    def answer(request: int) -> list[int]:
        if load.is_replayed:
            follow(server, prompts[request], written[request])
            return written[request]
        return client.generate(prompts[request], workload.output_tokens, ignore_eos=False).token_ids

    with decode_counts(server) as counts:
        replies = map_concurrently(answer, requests, len(requests))
    if load.is_replayed or not all(written.values()):
        return counts
    likeness = (
        difflib.SequenceMatcher(None, reply, expected, autojunk=False).ratio()
        for reply, expected in zip(replies, written.values(), strict=True)
    )
    return counts | {"likeness": round(min(likeness), 4)}


def measure(servers: dict[str, LocalServer]) -> Iterator[dict[str, Any]]:
    def warm_up(server: LocalServer) -> None:
        for streams in (1, 8):
            copy = Workload(kind="copy", output_tokens=128)
            take_turn(server, Load(copy), range(streams))

    map_concurrently(warm_up, list(servers.values()), len(servers))
    for load_name, load in make_loads().items():
        names = [name for name in servers if load.on_every_arm or name in ON_EVERY_LOAD]
        turns: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
        for first in range(0, load.workload.requests, load.workload.streams):
            requests = range(first, first + load.workload.streams)
            for name in names:
                turns[name].append(take_turn(servers[name], load, requests))
        for name, counts in turns.items():
            yield {
                "load": load_name,
                "arm": name,
                "streams": load.workload.streams,
                "turns": counts,
            }


def main() -> None:
    arguments = parse_arguments(__doc__, list(ARMS))
    specs = {name: ARMS[name] for name in arguments.only}
    with (
        tempfile.TemporaryDirectory() as scratch,
        booted(specs, "cuda", arguments.logs or Path(scratch)) as servers,
    ):
        results = [{"arm": name, "cause": cause} for name, (_, cause) in servers.items() if cause]
        for row in measure(
            {name: server for name, (server, cause) in servers.items() if not cause}
        ):
            results.append(row)
            write_record(arguments.target, results, models=MODELS, drafter=DRAFT_MODEL, ngram=NGRAM)


if __name__ == "__main__":
    main()
