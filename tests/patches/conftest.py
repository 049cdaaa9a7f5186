import tempfile

import pytest
import torch

from genesis_lab.catalogue import tuning_table
from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import engagement, hooks, tuned, warm_up
from genesis_lab.patches.attention.turboquant import _page_layout, _parts
from genesis_lab.server import synthetic
from tests.patches.attention.turboquant.one_layer import DEVICE, PRESET


@pytest.fixture
def switch_on(monkeypatch, tmp_path):
    """Installs patches with a table of (kernel, shape, settings), for one test."""
    monkeypatch.setattr(hooks, "setattr", monkeypatch.setattr, raising=False)
    monkeypatch.setattr(tuned, "overrides", {})
    engagement._totals.clear()
    monkeypatch.setattr(engagement, "_watched", {})
    monkeypatch.setattr(warm_up, "_warm_ups", [])
    monkeypatch.setattr(_page_layout, "_changes", [])
    monkeypatch.setattr(_parts, "installed", _parts.Parts())
    monkeypatch.setenv(tuning_table.CARD_VARIABLE, "card")

    def install(*patch_ids, table=(), **variables):
        tuning_table.write(
            tmp_path / "table", [tuning_table.Entry("card", *entry) for entry in table]
        )
        plan = resolve({"GENESIS_PATCHES": ",".join(patch_ids)} | variables)
        for patch in plan.patches:
            patch.install(plan.settings[patch.id])
        tuned.load({tuning_table.PATH_VARIABLE: str(tmp_path / "table")})

    yield install
    tuned.load({tuning_table.PATH_VARIABLE: "none"})


@pytest.fixture(scope="module")
def config():
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs

    config = EngineArgs(
        model=str(synthetic.folder(synthetic.TINY)),
        dtype="float16",
        kv_cache_dtype=PRESET,
        enforce_eager=True,
        speculative_config={"method": "ngram", "num_speculative_tokens": 3},
        attention_config={"tq_max_kv_splits_for_cuda_graph": 2},
    ).create_engine_config()
    with set_current_vllm_config(config):
        yield config


@pytest.fixture(scope="module")
def one_rank(config):
    from vllm import distributed

    with tempfile.TemporaryDirectory() as folder:
        distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
        distributed.ensure_model_parallel_initialized(1, 1)
        yield
        distributed.destroy_model_parallel()
        distributed.destroy_distributed_environment()


@pytest.fixture
def backend_with(config, monkeypatch, switch_on):
    """Installs patches for one test, and returns the backend that vLLM would then pick."""
    from vllm.config import CompilationConfig
    from vllm.v1.attention.backends import registry, turboquant_attn
    from vllm.v1.attention.backends.turboquant_attn import TurboQuantMetadataBuilder
    from vllm.v1.attention.ops import triton_turboquant_decode

    for owner, name in [
        (TurboQuantMetadataBuilder, "build"),
        (TurboQuantMetadataBuilder, "_cudagraph_support"),
        (CompilationConfig, "resolve_cudagraph_mode_and_sizes"),
        (turboquant_attn, "triton_turboquant_store"),
        (turboquant_attn, "_tq_full_dequant_kv"),
        (turboquant_attn, "_use_fp8_e4b15"),
        (turboquant_attn, "get_centroids"),
        (turboquant_attn, "triton_turboquant_decode_attention"),
        (triton_turboquant_decode, "_tq_decode_stage1"),
        (triton_turboquant_decode, "_FP8_E4B15"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(registry, "_ATTN_OVERRIDES", dict(registry._ATTN_OVERRIDES))

    def install(*patch_ids, **variables):
        switch_on(*patch_ids, **variables)
        return registry.AttentionBackendEnum.TURBOQUANT.get_class()

    return install


@pytest.fixture
def workspace(monkeypatch):
    from vllm.v1.worker import workspace

    manager = workspace.WorkspaceManager(torch.device(DEVICE))
    monkeypatch.setattr(workspace, "_manager", manager)
    return manager


@pytest.fixture
def low_continuation_threshold(monkeypatch, workspace):
    """Makes a continued prefill of five tokens or more expand the cache, as one of 129 would."""
    from vllm.v1.attention.backends import turboquant_attn

    monkeypatch.setattr(turboquant_attn, "_CONTINUATION_DECODE_THRESHOLD", 4)
