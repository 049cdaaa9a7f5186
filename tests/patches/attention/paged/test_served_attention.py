"""GL3 in a real server, in Triton's interpreter, beside stock's attention on a CPU."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from genesis_lab.server import synthetic
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec

pytestmark = [pytest.mark.boot, pytest.mark.slow]

ENGINE = {"dtype": "float16", "max_model_len": 512, "max_num_seqs": 2}
OURS = {"GENESIS_GL3_ON_CPU": "1"}
TURBOQUANT = {"kv_cache_dtype": "turboquant_k8v4"}
DFLASH = {"method": "dflash", "model": synthetic.TINY_DFLASH, "num_speculative_tokens": 7}
PROMPTS = [random.Random(length).choices(range(2, 64), k=length) for length in (150, 30)]


@contextlib.contextmanager
def serving(tmp_path, *specs):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(LocalServer(spec, "cpu", tmp_path / f"{index}.log"))
            for index, spec in enumerate(specs)
        ]
        for server in servers:
            server.wait_until_ready()
        yield servers


def tokens(server, count=6):
    """Returns the answers to both prompts, sent at once so that a step mixes their kinds."""
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda prompt: server.client.generate(prompt, count), PROMPTS)
        return [token for answer in answers for token in answer.token_ids]


def engaged(server):
    return {patch for receipt in server.receipts() for patch in receipt["engaged"]}


def test_gemmas_sliding_and_wide_layers_give_stocks_tokens_and_run_with_turboquant(tmp_path):
    stock = ServerSpec(synthetic.TINY_GEMMA, ENGINE)
    ours = ServerSpec(synthetic.TINY_GEMMA, ENGINE, OURS, ("GL3",))
    compressed = ServerSpec(synthetic.TINY_GEMMA, ENGINE | TURBOQUANT, OURS, ("GL3", "P40"))
    with serving(tmp_path, stock, ours, compressed) as servers:
        expected, exact, lossy = map(tokens, servers)
        assert [engaged(server) for server in servers[1:]] == [{"GL3"}, {"GL3", "P40"}]
    assert exact == expected and len(set(expected)) > 6
    assert (lossy[0], lossy[6]) == (expected[0], expected[6])


def test_turboquant_runs_with_a_dflash_drafter_and_keeps_its_tokens(tmp_path):
    patches = ("GL3", "P40", "P67", "P38")
    engine = ENGINE | TURBOQUANT
    plain = ServerSpec(synthetic.TINY, engine, {}, patches)
    drafted = ServerSpec(synthetic.TINY, engine | {"speculative_config": DFLASH}, OURS, patches)
    with serving(tmp_path, plain, drafted) as servers:
        expected, verified = (tokens(server, 3) for server in servers)
        assert {"GL3", "P67"} <= engaged(servers[1])
    assert verified == expected
