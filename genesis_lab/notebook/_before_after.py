"""A quick look at one patch, without it and with it. It is no measurement: that is an ablation."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import receipts
from genesis_lab.privacy import scrubber
from genesis_lab.server import command, synthetic
from genesis_lab.server.client import ServerError
from genesis_lab.server.local import LocalServer, choose_device
from genesis_lab.server.spec import ServerSpec

DEMO_SECONDS = 600
PROMPT, NEW_TOKENS = "abcabcabcabcab", 3
_SMALL = {"dtype": "float16", "max_model_len": 64, "max_num_batched_tokens": 16, "max_num_seqs": 2}
_NGRAM = {"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}
_TURBOQUANT = {
    "kv_cache_dtype": "turboquant_3bit_nc",
    "attention_config": {"tq_max_kv_splits_for_cuda_graph": 1},
}


@dataclass(frozen=True)
class Look:
    method: str
    before: str
    after: str
    engaged: int


def by_demo(patch: Patch, settings: Mapping[str, str]) -> Look:
    """In a process of its own, since a patch cannot be taken out again."""
    env = command.environment(ServerSpec(""), "cpu", os.environ)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        words = [sys.executable, "-m", "genesis_lab.overlay.demo", patch.id, str(result)]
        done = subprocess.run(
            words,
            input=json.dumps(dict(settings)),
            env=env,
            capture_output=True,
            text=True,
            timeout=DEMO_SECONDS,
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise ServerError(f"{patch.id}'s demo failed: {scrubber(os.environ)(cause)}")
        before, after, counts = json.loads(result.read_text())
    method = "vLLM's own code, run just now on the CPU without a server."
    return Look(method, before, after, counts.get(patch.alias_of or patch.id, 0))


def _small_servers() -> Iterator[ServerSpec]:
    for engine in ({}, _NGRAM, _TURBOQUANT, _TURBOQUANT | _NGRAM):
        yield ServerSpec(synthetic.TINY, _SMALL | {"kv_cache_memory_bytes": 2**24} | engine)


def server_for(patch: Patch) -> ServerSpec | None:
    """The simplest small server on which the patch has something to do."""
    return next((spec for spec in _small_servers() if patch.applies(spec.features)), None)


def _ask(spec: ServerSpec) -> tuple[str, Mapping[str, int]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalServer(spec, choose_device("auto", spec), Path(folder, "log")) as server,
    ):
        server.wait_until_ready()
        # A repeat shows a cache or a warm-up. In Triton's interpreter it would only take long.
        repeats = 1 if server.device == "cpu" and spec.features.turboquant else 2
        answers = [server.client.timed_text(PROMPT, NEW_TOKENS) for _ in range(repeats)]
        said = ", then ".join(f"{text!r} in {seconds:.2f} s" for text, seconds in answers)
        return said, receipts.engagement_counts(server.receipts())


def by_servers(patch: Patch, spec: ServerSpec, settings: Mapping[str, str]) -> Look:
    before, _ = _ask(spec)
    after, counts = _ask(replace(spec, patches=(patch.id,), env=dict(settings)))
    facts = spec.features
    method = (
        f"Two real servers, each asked to go on from {PROMPT!r}. The model is tiny and "
        f"random, with the cache {facts.kv_cache_dtype} and "
        f"{facts.speculative_method or 'no'} speculation. The times are no measurement."
    )
    return Look(method, before, after, counts[patch.alias_of or patch.id])
