"""Compares our KV cache arithmetic with vLLM's own planner."""

from types import SimpleNamespace

import pytest
import torch

from genesis_lab.errors import InputError
from genesis_lab.server.options import known_options
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import cache
from genesis_lab.sizing.deployment import Deployment
from scripts import recorded
from tests.sizing.configs import DENSE, HYBRID, MTP, SLIDING, make_deployment

CACHE_TYPES = known_options()["kv_cache_dtype"]["choices"]
NOT_MODELLED = [name for name in CACHE_TYPES if name.startswith("octave") or name.endswith("mla")]


@pytest.mark.parametrize("cache_type", [name for name in CACHE_TYPES if name not in NOT_MODELLED])
@pytest.mark.parametrize("head_size", [128, 256])
def test_a_slot_is_as_large_as_vllms(cache_type, head_size):
    from vllm.model_executor.layers.quantization.turboquant.config import TurboQuantConfig
    from vllm.utils.torch_utils import STR_DTYPE_TO_TORCH_DTYPE, nvfp4_kv_cache_full_dim
    from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend
    from vllm.v1.attention.ops.ultraquant.format import slot_size
    from vllm.v1.kv_cache_interface import AttentionSpec, get_kv_quant_mode

    if cache_type.startswith("turboquant"):
        expected = TurboQuantConfig.from_cache_dtype(cache_type, head_size).slot_size_aligned
    elif cache_type.startswith("nvfp4"):
        expected = 2 * nvfp4_kv_cache_full_dim(head_size)
    elif cache_type.startswith("ultraquant"):
        expected = slot_size(head_size)
    else:
        dtype = STR_DTYPE_TO_TORCH_DTYPE.get(cache_type, torch.bfloat16)
        spec = AttentionSpec(
            block_size=1,
            num_kv_heads=1,
            head_size=head_size,
            dtype=dtype,
            kv_quant_mode=get_kv_quant_mode(cache_type),
        )
        expected = TritonAttentionBackend.customize_spec(spec).page_size_bytes
    assert cache.slot_bytes(cache_type, head_size) == expected


@pytest.mark.parametrize("cache_type", NOT_MODELLED)
def test_the_other_types_are_refused_by_name(cache_type):
    with pytest.raises(InputError, match=f"{cache_type} is for"):
        cache.slot_bytes(cache_type, 128)


@pytest.mark.parametrize("config", [DENSE, SLIDING], ids=["dense", "sliding"])
@pytest.mark.parametrize("length", [1000, 40_000])
def test_blocks_are_those_of_vllms_planner(config, length):
    from vllm.v1.core import kv_cache_planning
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
    from vllm.v1.kv_cache_interface import AttentionSpec

    deployment = make_deployment(config)
    layers = {}
    for i, kind in enumerate(deployment.model.layer_kinds()):
        _, num_kv_heads, head_size = deployment.model.attention(sliding=kind == "sliding")
        spec = AttentionSpec(
            block_size=64, num_kv_heads=num_kv_heads, head_size=head_size, dtype=torch.half
        )
        layers[f"layers.{i}"] = (
            SlidingWindowManager.layer_config(spec, sliding_window=1024)
            if kind == "sliding"
            else FullAttentionManager.layer_config(spec)
        )
    unified = kv_cache_planning.unify_kv_cache_spec_page_size(layers)
    groups = kv_cache_planning._get_kv_cache_groups_uniform_page_size(unified)
    vllm_config = SimpleNamespace(
        model_config=SimpleNamespace(max_model_len=length),
        max_in_flight_tokens=2 * 2048,
        parallel_config=SimpleNamespace(decode_context_parallel_size=1),
    )
    layout = cache.layout(deployment)
    assert layout.block_bytes == max(group.page_size_bytes for group in groups)
    needed = sum(group.max_allocated_blocks_per_request(vllm_config) for group in groups)
    assert layout.blocks_needed(length) == needed


def test_two_cards_halve_a_hybrid_models_block_and_prefix_caching_keeps_more_states():
    engine = {"kv_cache_dtype": "turboquant_3bit_nc", "speculative_config": MTP}
    one_gpu = cache.layout(make_deployment(HYBRID, enable_prefix_caching=False, **engine))
    two_gpus = cache.layout(make_deployment(HYBRID, tensor_parallel_size=2, **engine))
    assert (two_gpus.block_tokens, 2 * two_gpus.block_bytes) == (
        one_gpu.block_tokens,
        one_gpu.block_bytes,
    )
    assert two_gpus.blocks_needed(1) - one_gpu.blocks_needed(1) == 3 * 2


def test_a_dense_model_keeps_its_outer_layers_out_of_a_turboquant_cache():
    layout = cache.layout(make_deployment(DENSE, kv_cache_dtype="turboquant_k8v4"))
    assert layout.block_bytes == 64 * 2 * (4 * 512 + 8 * 196)


@pytest.mark.parametrize(
    "arm", ["DFlash2, TurboQuant", "DFlash2, GL3", "Gemma FP8, GL3", "INT8, GL3"]
)
def test_the_cache_under_gl3_is_the_one_that_a_server_reported(arm):
    row = recorded.benchmark("attention-speed")[0].set_index("arm").loc[arm]
    spec = ServerSpec(row.model, row.engine, patches=tuple(row.patches))
    planned = cache.layout(Deployment.from_spec(spec))
    blocks = row.engine["kv_cache_memory_bytes"] // planned.block_bytes
    assert planned.reported_tokens(blocks, row.engine["max_model_len"]) == row.cache_tokens
