"""Runs vLLM without one patch and then with it. It is no measurement: that is an ablation."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import receipts
from genesis_lab.privacy import make_scrubber
from genesis_lab.server import command, synthetic
from genesis_lab.server.client import ServerError
from genesis_lab.server.local import LocalServer, choose_device
from genesis_lab.server.spec import ServerSpec

DEMO_COMMAND = [sys.executable, "-m", "genesis_lab.overlay.demo"]
DEMO_TIMEOUT_S = 600
PROMPT = "abcabcabcabcab"
MAX_TOKENS = 3
_TINY_OPTIONS = {
    "dtype": "float16",
    "max_model_len": 64,
    "max_num_batched_tokens": 16,
    "max_num_seqs": 2,
    "kv_cache_memory_bytes": 2**24,
}
_NGRAM_OPTIONS = {"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}
_TURBOQUANT_OPTIONS = {
    "kv_cache_dtype": "turboquant_3bit_nc",
    "attention_config": {"tq_max_kv_splits_for_cuda_graph": 1},
}


class ComparisonError(ServerError):
    """A demo or a server failed. The message names the cause and is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of the traceback.
        return [str(self)]


@dataclass(frozen=True)
class Comparison:
    # How the two outputs were made, in words.
    method: str
    before: str
    after: str
    # How often the patched path ran.
    engagement_count: int


def _kill_tree(process: subprocess.Popen[str]) -> None:
    """Kills a process that is still running, and all that it has started."""
    if process.poll() is not None:
        return
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for descendant in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            descendant.kill()
    process.wait()


def run_demo(patch: Patch, settings: Mapping[str, str]) -> Comparison:
    """Runs the patch's demo in a child process, since a patch cannot be taken out again."""
    with tempfile.TemporaryDirectory() as folder:
        result_file = Path(folder, "result.json")
        with subprocess.Popen(
            [*DEMO_COMMAND, patch.id, str(result_file)],
            env=command.environment(ServerSpec(""), "cpu", os.environ),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process:
            try:
                _, stderr = process.communicate(json.dumps(dict(settings)), DEMO_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                raise ComparisonError(
                    f"{patch.id}'s demo did not finish within {DEMO_TIMEOUT_S:g} s, so it was "
                    "stopped."
                ) from None
            finally:
                _kill_tree(process)
        if process.returncode or not result_file.exists():
            last_line = stderr.strip().rpartition("\n")[2]
            cause = make_scrubber(os.environ)(last_line) or f"exit status {process.returncode}"
            raise ComparisonError(f"{patch.id}'s demo failed: {cause}")
        before, after, counts = json.loads(result_file.read_text())
    method = "vLLM's own code, run just now on the CPU without a server."
    return Comparison(method, before, after, counts.get(patch.canonical_id, 0))


def _tiny_servers() -> Iterator[ServerSpec]:
    for options in ({}, _NGRAM_OPTIONS, _TURBOQUANT_OPTIONS, _TURBOQUANT_OPTIONS | _NGRAM_OPTIONS):
        yield ServerSpec(synthetic.TINY, _TINY_OPTIONS | options)


def tiny_server_for(patch: Patch) -> ServerSpec | None:
    """Returns the simplest tiny server on which the patch applies, or None if there is none."""
    return next((spec for spec in _tiny_servers() if patch.applies(spec.features)), None)


def _boot_and_complete(spec: ServerSpec) -> tuple[str, Mapping[str, int]]:
    """Returns a server's completions of the prompt in words, and its engagement counts."""
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalServer(spec, choose_device("auto", spec), Path(folder, "log")) as server,
    ):
        server.wait_until_ready()
        # A repeat shows a cache or a warm-up. In Triton's interpreter it would only take long.
        repeats = 1 if server.device == "cpu" and spec.features.turboquant else 2
        completions = [server.client.timed_text(PROMPT, MAX_TOKENS) for _ in range(repeats)]
        summary = ", then ".join(f"{text!r} in {seconds:.2f} s" for text, seconds in completions)
        return summary, receipts.engagement_counts(server.receipts())


def run_servers(patch: Patch, spec: ServerSpec, settings: Mapping[str, str]) -> Comparison:
    """Boots the server without the patch and then with it, and sends both the same prompt."""
    try:
        before, _ = _boot_and_complete(spec)
        after, counts = _boot_and_complete(replace(spec, patches=(patch.id,), env=dict(settings)))
    except ServerError as error:
        raise ComparisonError(f"A tiny server for {patch.id} failed: {error}") from None
    features = spec.features
    method = (
        f"Two real servers, each asked to complete {PROMPT!r}. The model is tiny and "
        f"random, with the cache {features.kv_cache_dtype} and "
        f"{features.speculative_method or 'no'} speculation. The times are no measurement."
    )
    return Comparison(method, before, after, counts.get(patch.canonical_id, 0))
