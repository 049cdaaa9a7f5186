"""`synthetic:tiny-hybrid-mtp`, served with and without its MTP layer."""

import contextlib
import random
from pathlib import Path

import pytest

from genesis_lab.server import synthetic
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec

ENGINE = {"max_model_len": 1024, "max_num_seqs": 2, "enable_prefix_caching": False}
MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}
ON_A_CPU = {"worker_cls": "tests.server.cpu_gdn.Worker"}
REPOSITORY = str(Path(__file__).parents[2])


@pytest.mark.boot
@pytest.mark.slow
def test_some_drafts_are_accepted_and_the_tokens_stay_the_same(tmp_path):
    prompts = [random.Random(seed).choices(range(2, 64), k=40) for seed in range(3)]
    with contextlib.ExitStack() as stack:
        servers = []
        for name, speculation in ("plain", {}), ("mtp", MTP):
            engine = ENGINE | speculation | ON_A_CPU
            spec = ServerSpec(synthetic.TINY_HYBRID_MTP, engine, {"PYTHONPATH": REPOSITORY})
            servers.append(stack.enter_context(LocalServer(spec, "cpu", tmp_path / name)))
        for server in servers:
            server.wait_until_ready()
        plain, drafted = (
            [server.client.generate(prompt, 32).token_ids for prompt in prompts]
            for server in servers
        )
        counters = servers[1].client.counters()
    assert drafted == plain
    assert all(len(set(tokens)) > 8 for tokens in plain)
    # Both a rejection at once and one after several accepted drafts roll the GDN state back.
    by_position = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
    first, second = counters[f"{by_position}/0"], counters[f"{by_position}/1"]
    assert 0.15 < first / counters["vllm:spec_decode_num_drafts_total"] < 0.85
    assert second > 0
