"""Real servers with one disk tier: each finds the pages of its own layout, and no others."""

import contextlib
import time

import pytest

from genesis_lab.server import synthetic
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads.prompts import filler

# vLLM offloads only from a GPU.
pytestmark = [pytest.mark.gpu, pytest.mark.boot]

PATCHES = {"stock": (), "ours": ("P40", "P38")}
PROMPT_TOKENS = 600


def spec_with_disk_tier(folder, patches):
    tiers = {
        "spec_name": "TieringOffloadingSpec",
        "cpu_bytes_to_use": 2**26,
        "secondary_tiers": [{"type": "fs", "root_dir": str(folder)}],
    }
    engine = {
        "kv_cache_dtype": "turboquant_3bit_nc",
        "kv_cache_memory_bytes": 2**27,
        "gpu_memory_utilization": 0.05,
        "max_model_len": 1024,
        "max_num_seqs": 2,
        "enforce_eager": True,
        "enable_prefix_caching": True,
        "attention_config": {"flash_attn_version": 2},
        "kv_transfer_config": {
            "kv_connector": "OffloadingConnector",
            "kv_role": "kv_both",
            "kv_connector_extra_config": tiers,
        },
    }
    return ServerSpec(synthetic.TINY, engine, patches=patches)


def tokens_loaded(server, prompt):
    """Returns how many of the prompt's tokens the server loaded from the tier."""
    name = "vllm:external_prefix_cache_hits_total"
    before = server.client.counters()[name]
    # Several tokens, so that the step that counted the hits has been reported.
    server.client.generate(prompt, 8, salt="shared")
    return server.client.counters()[name] - before


def wait_for_pages(folder, more_than):
    """Waits until the background writes have settled, and returns the number of pages."""
    previous_count = None
    for _ in range(60):
        time.sleep(0.5)
        count = len(list(folder.rglob("*.bin")))
        if count == previous_count and count > more_than:
            return count
        previous_count = count
    pytest.fail("no page reached the disk")


def test_a_server_loads_only_pages_of_its_own_layout(tmp_path):
    folder = tmp_path / "pages"
    with contextlib.ExitStack() as stack:
        writers = {}
        readers = {}
        for layout, patches in PATCHES.items():
            for role, servers in (("writer", writers), ("reader", readers)):
                log = tmp_path / f"{layout}-{role}.log"
                server = LocalServer(spec_with_disk_tier(folder, patches), "cuda", log, timeout=300)
                servers[layout] = stack.enter_context(server)
        for server in (*writers.values(), *readers.values()):
            server.wait_until_ready()

        pages = 0
        for layout, other_layout in (("stock", "ours"), ("ours", "stock")):
            prompt = filler(writers[layout].client, PROMPT_TOKENS, seed=layout)
            assert tokens_loaded(writers[layout], prompt) == 0
            pages = wait_for_pages(folder, pages)
            assert tokens_loaded(readers[layout], prompt) > 0
            assert tokens_loaded(readers[other_layout], prompt) == 0
            pages = wait_for_pages(folder, pages)
