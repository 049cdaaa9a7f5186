"""Pages stored under one layout are never read under another."""

import contextlib
import hashlib
import itertools
import mmap
import time
from types import SimpleNamespace

import numpy as np
import pytest

from genesis_lab.catalogue.plan import resolve
from genesis_lab.catalogue.registry import find_installable_patch
from genesis_lab.overlay import hooks
from genesis_lab.patches.attention.turboquant import _page_layout, key_range
from genesis_lab.server import synthetic
from tests.patches.attention.turboquant.one_layer import PRESET

K8V4 = "turboquant_k8v4"
PAGE_BYTES = 4096
# By layout of a k8v4 cache on an RTX 3090, the patches that make it.
LAYOUTS = {"stock": (), "e4m3 slots": ("GL2",), "blocks": ("GL2", "P40")}


@pytest.fixture
def server_process(monkeypatch, backend_with):
    """Returns a context manager in which vLLM is hooked as in a server with these patches.

    `backend_with` is here to undo, after the test, what else the patches install.
    """
    monkeypatch.setenv("GENESIS_LAB_AMPERE_PATH", "1")

    @contextlib.contextmanager
    def with_patches(*patch_ids):
        with pytest.MonkeyPatch.context() as patcher:
            patcher.setattr(hooks, "setattr", patcher.setattr, raising=False)
            patcher.setattr(_page_layout, "_changes", [])
            for patch_id in patch_ids:
                find_installable_patch(patch_id).install({})
            yield

    return with_patches


@pytest.mark.parametrize(
    ("patches", "cache_dtype", "is_ampere", "layout"),
    [
        (["P40"], PRESET, False, _page_layout.SUB_BLOCKS),
        (["P67"], K8V4, False, _page_layout.SUB_BLOCKS),
        (["P38"], PRESET, False, _page_layout.SUB_BLOCKS),
        (["P40", "GL2"], K8V4, True, _page_layout.SUB_BLOCKS),
        (["GL2"], K8V4, True, _page_layout.E4M3_SLOTS),
        (["GL2"], K8V4, False, None),
        (["GL2"], PRESET, True, None),
        (["P40", "GL2"], "fp8", True, None),
        (["P65", "PN14", "PN26"], K8V4, True, None),
    ],
    ids=str,
)
def test_which_patches_name_a_layout(
    backend_with, monkeypatch, patches, cache_dtype, is_ampere, layout
):
    monkeypatch.setattr(key_range, "_some_card_lacks_e4m3", lambda: is_ampere)
    backend_with(*patches)
    assert _page_layout.layout_name(cache_dtype) == layout


def test_the_names_under_which_pages_are_stored_do_not_change():
    assert _page_layout.SUB_BLOCKS == "genesis-blocks-v1"
    assert _page_layout.E4M3_SLOTS == "genesis-e4m3-slots-v1"


def test_one_older_card_among_newer_ones_names_gl2s_layout(server_process, monkeypatch):
    from vllm.platforms import current_platform

    monkeypatch.delenv("GENESIS_LAB_AMPERE_PATH")
    with server_process("GL2"):
        monkeypatch.setattr(current_platform, "is_cuda", lambda: True)
        monkeypatch.setattr(current_platform, "device_count", lambda: 2, raising=False)
        monkeypatch.setattr(current_platform, "has_device_capability", lambda _, card: card == 0)
        assert _page_layout.layout_name(K8V4) == _page_layout.E4M3_SLOTS


class DiskTier:
    """vLLM's own file-system tier, with memory for one page."""

    def __init__(self, root, cache_dtype):
        from vllm.v1.kv_offload import base, config
        from vllm.v1.kv_offload.tiering.fs.manager import FileSystemTierManager

        sizes = ["world_size", "local_world_size", "tp_size", "pp_size", "pcp_size", "dcp_size"]
        one_gpu = config.OffloadingParallelConfig(
            rank=0,
            data_parallel_index=0,
            data_parallel_size=1,
            data_parallel_rank_local=None,
            is_parallelism_agnostic=False,
            **dict.fromkeys(sizes, 1),
        )
        offloading = config.OffloadingConfig(
            groups=(config.OffloadingGroupConfig(16, ("layer",), 0),),
            worker_kv_bytes_per_block=PAGE_BYTES,
            enable_kv_cache_events=False,
            extra_config={},
            engine_id="engine",
            model=config.OffloadingModelConfig("model", cache_dtype),
            cache=config.OffloadingCacheConfig(tokens_per_hash=16, blocks_per_chunk=1),
            parallel=one_gpu,
        )
        # Direct I/O needs aligned memory.
        self.page = mmap.mmap(-1, PAGE_BYTES)
        self.manager = FileSystemTierManager(
            SimpleNamespace(config=offloading, blocks_per_chunk=1),
            memoryview(self.page).cast("B", (1, PAGE_BYTES)),
            "fs",
            str(root),
            n_read_threads=1,
            n_write_threads=1,
        )
        self.key = base.make_offload_key(hashlib.sha256(b"the same prompt").digest(), 0)
        self.request = base.ReqContext("request")

    def close(self):
        self.manager.shutdown()

    def _transfer(self, submit, is_load):
        from vllm.v1.kv_offload.tiering.base import TransferJob

        submit(TransferJob(0, [self.key], np.array([0]), is_load, self.request))
        self.manager.drain_jobs()
        (result,) = self.manager.get_finished_jobs()
        assert result.success

    def store(self, text):
        self.page[:] = text.encode().ljust(PAGE_BYTES)
        self._transfer(self.manager.submit_store, is_load=False)

    def read(self):
        """Returns the stored text, or None on a miss."""
        from vllm.v1.kv_offload.base import LookupResult

        while (result := self.manager.lookup(self.key, self.request)) == LookupResult.RETRY:
            self.manager.on_schedule_end(None)
            time.sleep(0.001)
        if result == LookupResult.MISS:
            return None
        self._transfer(self.manager.submit_load, is_load=True)
        return self.page[:].decode().strip()


@pytest.fixture
def disk_tier(server_process, tmp_path):
    @contextlib.contextmanager
    def open_tier(layout, cache_dtype=K8V4):
        with (
            server_process(*LAYOUTS[layout]),
            contextlib.closing(DiskTier(tmp_path, cache_dtype)) as tier,
        ):
            yield tier

    return open_tier


@pytest.mark.parametrize(("writer", "reader"), list(itertools.permutations(LAYOUTS, 2)))
def test_each_layout_reads_only_its_own_pages_from_disk(disk_tier, writer, reader):
    with disk_tier(writer) as tier:
        tier.store(writer)
    with disk_tier(reader) as tier:
        assert tier.read() is None
        tier.store(reader)
    for layout in (writer, reader):
        with disk_tier(layout) as tier:
            assert tier.read() == layout


@pytest.mark.parametrize(("writer", "reader"), [("stock", "blocks"), ("blocks", "stock")])
def test_without_the_name_they_read_each_others(disk_tier, monkeypatch, writer, reader):
    monkeypatch.setattr(_page_layout, "layout_name", lambda _: None)
    with disk_tier(writer) as tier:
        tier.store(writer)
    with disk_tier(reader) as tier:
        assert tier.read() == writer


def test_another_kind_of_cache_still_shares_stocks_pages(disk_tier):
    with disk_tier("stock", "bfloat16") as tier:
        tier.store("stock")
    with disk_tier("blocks", "bfloat16") as tier:
        assert tier.read() == "stock"


def engine_config(cache_dtype=PRESET, **options):
    from vllm.engine.arg_utils import EngineArgs

    model = str(synthetic.folder(synthetic.TINY))
    arguments = EngineArgs(model, dtype="float16", kv_cache_dtype=cache_dtype, **options)
    return arguments.create_engine_config()


def connector(name, **extra_config):
    return {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": extra_config}


def tiered_offloading(*types):
    secondary_tiers = [{"type": tier_type} for tier_type in types]
    return connector(
        "OffloadingConnector", spec_name="TieringOffloadingSpec", secondary_tiers=secondary_tiers
    )


def multi_connector(*members):
    return connector("MultiConnector", connectors=list(members))


def config_with_connector(fields, cache_dtype=PRESET, drafter_cache_dtype=None):
    """Returns what the guard reads of a config. Many connectors cannot be imported here."""
    from vllm.config import KVTransferConfig

    return SimpleNamespace(
        kv_transfer_config=KVTransferConfig(**fields),
        cache_config=SimpleNamespace(cache_dtype=cache_dtype),
        speculative_config=SimpleNamespace(kv_cache_dtype=drafter_cache_dtype),
    )


@pytest.mark.parametrize(
    "fields",
    [
        connector("OffloadingConnector"),
        connector("OffloadingConnector", spec_name="FSOffloadingSpec"),
        tiered_offloading("example", "fs", "obj", "p2p"),
        connector("SimpleCPUOffloadConnector", disk_path="pages"),
        connector("DecodeBenchConnector"),
        connector("NixlPushConnector"),
        connector("LMCacheConnectorV1", **{"lmcache.chunk_size": 256, "lmcache.remote_url": None}),
        multi_connector(connector("NixlConnector"), multi_connector(tiered_offloading("fs"))),
    ],
    ids=lambda fields: fields["kv_connector"],
)
def test_a_private_or_keyed_store_is_allowed(server_process, fields):
    with server_process("P40"):
        assert _page_layout.refusal_message(config_with_connector(fields)) is None


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (connector("ExampleConnector"), "ExampleConnector"),
        (connector("LMCacheMPConnector"), "LMCacheMPConnector"),
        (connector("MooncakeStoreConnector"), "MooncakeStoreConnector"),
        (connector("NixlConnector", enforce_handshake_compat=False), "enforce_handshake_compat"),
        (connector("OffloadingConnector") | {"kv_connector_module_path": "theirs"}, "theirs"),
        (multi_connector() | {"kv_connector_module_path": "theirs"}, "theirs"),
        (connector("OffloadingConnector", spec_name="TheirSpec"), "TheirSpec"),
        (tiered_offloading("fs", "kvcr"), "kvcr"),
        (connector("LMCacheConnectorV1", **{"lmcache.local_disk": "pages"}), "local_disk"),
        (
            multi_connector(
                tiered_offloading("fs"), multi_connector(connector("HF3FSKVConnector"))
            ),
            "HF3FSKVConnector",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_store_is_refused_for_our_pages_only(server_process, fields, cause):
    with server_process("P40"):
        assert cause in _page_layout.refusal_message(config_with_connector(fields))
        assert _page_layout.refusal_message(config_with_connector(fields, "fp8")) is None
    with server_process("GL2"):
        assert cause in _page_layout.refusal_message(config_with_connector(fields, K8V4))
        assert _page_layout.refusal_message(config_with_connector(fields)) is None


@pytest.mark.parametrize(
    ("variables", "file_text", "cause"),
    [
        ({"LMCACHE_ENABLE_P2P": "False"}, "max_local_cpu_size: 20\nremote_url: null", None),
        ({"LMCACHE_ENABLE_P2P": "True"}, "", "enable_p2p"),
        ({}, "gds_path: pages", "gds_path"),
        ({}, "[not, settings", "cannot be read"),
    ],
)
def test_lmcaches_variables_and_file_count_too(
    server_process, monkeypatch, tmp_path, variables, file_text, cause
):
    file = tmp_path / "lmcache.yaml"
    file.write_text(file_text)
    for name, value in (variables | {"LMCACHE_CONFIG_FILE": str(file)}).items():
        monkeypatch.setenv(name, value)
    with server_process("P40"):
        refusal = _page_layout.refusal_message(
            config_with_connector(connector("LMCacheConnectorV1"))
        )
    if cause:
        assert cause in refusal
    else:
        assert refusal is None


def test_keys_cannot_name_the_layout_of_a_drafters_own_cache(server_process):
    drafter_only = config_with_connector(tiered_offloading("fs"), "auto", PRESET)
    model_only = config_with_connector(tiered_offloading("fs"), PRESET, "auto")
    with server_process("P40"):
        assert "drafter" in _page_layout.refusal_message(drafter_only)
        assert _page_layout.refusal_message(model_only) is None


def test_the_boot_stops_with_a_way_out_that_works(server_process):
    from vllm.config import KVTransferConfig

    shared = KVTransferConfig(**connector("ExampleConnector"))
    with server_process("GL2", "P40", "P67"), pytest.raises(SystemExit) as stopped:
        engine_config(K8V4, kv_transfer_config=shared)
    message = str(stopped.value)
    assert message.startswith("genesis-lab stopped the boot") and "ExampleConnector" in message
    flags = dict(word.rstrip(".").split("=") for word in message.split() if "GENESIS_" in word)
    plan = resolve({"GENESIS_PATCHES": "recommended"} | flags)
    assert "P65" in plan.settings and not {"GL2", "P40", "P67", "P38"} & plan.settings.keys()


def test_nixl_peers_agree_only_on_one_layout(server_process, config, monkeypatch):
    from vllm.config import KVTransferConfig
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
    from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker

    def create_connector(config, role):
        """A real one would open sockets. This returns the hash that it would send."""
        return base_worker.compute_nixl_compatibility_hash(config, "TURBOQUANT")

    def handshake(layout, cache_dtype=K8V4):
        monkeypatch.setattr(config.cache_config, "cache_dtype", cache_dtype)
        with server_process(*LAYOUTS[layout]):
            first, second = (
                KVConnectorFactory.create_connector(config=config, role=role)
                for role in ("worker", "scheduler")
            )
        assert first == second
        return first

    transfer_config = KVTransferConfig(**multi_connector(connector("NixlConnector")))
    monkeypatch.setattr(config, "kv_transfer_config", transfer_config)
    monkeypatch.setattr(KVConnectorFactory, "create_connector", create_connector)
    assert len({handshake(layout) for layout in LAYOUTS}) == len(LAYOUTS)
    assert handshake("blocks", "auto") == handshake("stock", "auto")
