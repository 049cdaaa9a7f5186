"""Servers for GL8's and GL13's tests, and texts that make them copy."""

import contextlib
import os
import random
from collections import Counter

import torch

from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads.scoring import REFERENCE_ENGINE
from scripts import recorded

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# How far a log-probability may be from stock's: float32 on a CPU, and bfloat16 on a GPU.
TOLERANCE = 2e-3 if DEVICE == "cpu" else 0.25
ENGINE = REFERENCE_ENGINE | {
    "max_model_len": 2048,
    "max_num_seqs": 2,
    "kv_cache_memory_bytes": 2**28,
    "gpu_memory_utilization": 0.01,
    "dtype": "float32" if DEVICE == "cpu" else "bfloat16",
}
GDN_ON_CPU = {"worker_extension_cls": "tests.patches.speculation.gdn_on_cpu.Extension"}
HYBRID = ENGINE | (GDN_ON_CPU if DEVICE == "cpu" else {})
LETTERS = range(2, 54)


def text(length, seed=0):
    return random.Random(seed).choices(LETTERS, k=length)


def edited(tokens):
    """Returns a copy with a token replaced, ten deleted and six inserted, a quarter apart."""
    step = len(tokens) // 4
    first, second, third = step, 2 * step, 3 * step
    return [
        *tokens[:first],
        60,
        *tokens[first + 1 : second],
        *tokens[second + 10 : third],
        *text(6, seed=1),
        *tokens[third:],
    ]


def spec(model, engine, *patches):
    env = {}
    if DEVICE == "cpu":
        path = os.pathsep.join([str(recorded.ROOT), os.environ.get("PYTHONPATH", "")])
        env = {"PYTHONPATH": path, "VLLM_ENABLE_FLA_PACKED_RECURRENT_DECODE": "0"}
    return ServerSpec(model, engine, env, patches, consumer_kernels=DEVICE == "cuda")


@contextlib.contextmanager
def served(folder, **specs):
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(LocalServer(one, DEVICE, folder / f"{name}.log", alone=False))
            for name, one in specs.items()
        }
        for server in servers.values():
            server.wait_until_ready()
        yield servers


@contextlib.contextmanager
def counting(server):
    """Yields what the server counted inside it: vLLM's metrics by short name, and the receipts."""

    def read():
        metrics = {
            name.removeprefix("vllm:").removeprefix("spec_decode_num_"): value
            for name, value in server.client.counters().items()
        }
        counts = Counter(metrics)
        for receipt in server.receipts():
            counts.update(receipt["engaged"] | receipt["counters"])
        return counts

    before, counts = read(), Counter()
    yield counts
    counts.update(read() - before)


def steps_that_accepted(counts):
    """Returns how many steps accepted each number of drafts."""
    at_least = [counts["drafts_total"]]
    at_least += [counts[f"accepted_tokens_per_pos_total/{position}"] for position in range(32)]
    return +Counter({number: at_least[number] - at_least[number + 1] for number in range(32)})


def logprobs(server, prompt, answer, salt=None):
    steps = server.client.replay(prompt, answer, 1, salt=salt)
    return torch.tensor([step[token] for step, token in zip(steps, answer, strict=True)])


def assert_prefill_agrees(server, actual, prompt, answer):
    expected = torch.tensor(server.client.prompt_logprobs(prompt + answer)[-len(answer) :])
    torch.testing.assert_close(actual, expected, atol=TOLERANCE, rtol=0)
