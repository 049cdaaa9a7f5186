"""GL7 in a real server, beside stock. A CPU's servers run on the stand-in for Marlin."""

import contextlib
import os
import random

import pytest
import torch

from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from scripts import recorded
from tests.patches.layers.heads.test_served import DEVICE, ENGINE, engaged
from tests.patches.layers.int8 import checkpoints

pytestmark = [pytest.mark.boot, pytest.mark.slow]

MIN_ROWS = 48
LONG_PROMPT = random.Random(0).choices(range(2, 64), k=MIN_ROWS)
SHORT_PROMPT = LONG_PROMPT[:8]
ON_CPU = {"worker_extension_cls": "tests.patches.layers.int8.cpu_worker.Extension"}


@contextlib.contextmanager
def stock_and_patched(folder, **options):
    model = str(checkpoints.write(folder, "awq", 32))
    engine = ENGINE | {"dtype": "float16"} | options | (ON_CPU if DEVICE == "cpu" else {})
    path = {"PYTHONPATH": os.pathsep.join([str(recorded.ROOT), os.environ.get("PYTHONPATH", "")])}
    variables = {"GENESIS_GL7_MIN_ROWS": str(MIN_ROWS), "GENESIS_GL7_SKIP": "layers.1.self_attn"}
    arms = {"stock": (path, ()), "GL7": (path | variables, ("GL7",))}
    with contextlib.ExitStack() as stack:
        started = []
        for name, (env, patches) in arms.items():
            spec = ServerSpec(model, engine, env, patches, consumer_kernels=DEVICE == "cuda")
            server = LocalServer(spec, DEVICE, folder / f"{name}.log", alone=False)
            started.append(stack.enter_context(server))
        for server in started:
            server.wait_until_ready()
        yield started


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with stock_and_patched(tmp_path_factory.mktemp("int4")) as started:
        yield started


def largest_difference(servers):
    exact, rounded = (torch.tensor(s.client.prompt_logprobs(LONG_PROMPT)) for s in servers)
    return (rounded - exact).abs().max()


def test_the_boot_says_what_it_calibrated_and_what_it_left(servers):
    log = servers[1].log.read_text()
    assert "GL7 applies to the loaded model" in log
    assert "GL7 calibrated and warmed up 6 layers" in log
    assert "GL7 leaves 2 layers on Marlin: GENESIS_GL7_SKIP names them" in log


def test_a_short_prompt_and_its_decode_stay_on_marlin(servers):
    _, patched = servers
    before = engaged(patched, "GL7")
    stock_ids, patched_ids = (s.client.generate(SHORT_PROMPT, 16).token_ids for s in servers)
    assert patched_ids == stock_ids
    assert engaged(patched, "GL7") == before


def test_a_long_prompt_is_read_in_int8(servers):
    _, patched = servers
    before = engaged(patched, "GL7")
    assert 0 < largest_difference(servers) < 0.05
    assert engaged(patched, "GL7") - before == 6


def test_an_earlier_request_changes_nothing(servers):
    client = servers[1].client
    first = client.prompt_logprobs(LONG_PROMPT)
    client.generate([2] * MIN_ROWS, 1)
    assert client.prompt_logprobs(LONG_PROMPT) == first


@pytest.mark.skipif(DEVICE == "cuda" and torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_each_of_two_ranks_calibrates_its_own_shard(tmp_path):
    with stock_and_patched(tmp_path, tensor_parallel_size=2) as servers:
        before = engaged(servers[1], "GL7")
        assert 0 < largest_difference(servers) < 0.05
        assert engaged(servers[1], "GL7") - before == 2 * 6
