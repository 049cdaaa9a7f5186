"""P40, P65 and P67 against vLLM's real backend, a layer at a time."""

import itertools
from types import SimpleNamespace

import pytest
import torch

from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.catalogue.registry import find
from genesis_lab.overlay import engagement
from genesis_lab.server import synthetic

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PRESET, HEADS, SIZE, PAGE = "turboquant_3bit_nc", 2, 64, 16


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


@pytest.fixture
def backend_with(config, monkeypatch):
    """Installs patches for one test, and returns the backend that vLLM would then pick."""
    from vllm.config import CompilationConfig
    from vllm.v1.attention.backends import registry
    from vllm.v1.attention.backends.turboquant_attn import TurboQuantMetadataBuilder

    from genesis_lab.patches import _turboquant_backend

    for owner, name in [
        (TurboQuantMetadataBuilder, "build"),
        (TurboQuantMetadataBuilder, "_cudagraph_support"),
        (CompilationConfig, "resolve_cudagraph_mode_and_sizes"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(registry, "_ATTN_OVERRIDES", dict(registry._ATTN_OVERRIDES))
    monkeypatch.setattr(_turboquant_backend, "_enabled", set())

    def install(*patch_ids):
        for patch_id in patch_ids:
            find(patch_id).install({})
        return registry.AttentionBackendEnum.TURBOQUANT.get_class()

    return install


def step(backend, config, requests, host_lengths=None):
    """Runs one step of (rows, length) requests. Gives each one's error, and what engaged."""
    from vllm.v1.attention.backend import CommonAttentionMetadata
    from vllm.v1.kv_cache_interface import AttentionSpec

    torch.manual_seed(0)
    rows, lengths = zip(*requests, strict=True)
    starts = torch.tensor([0, *itertools.accumulate(rows)], dtype=torch.int32)
    layout, layer = SlotLayout.of(PRESET, SIZE), SimpleNamespace()
    attention = backend.get_impl_cls()(HEADS, SIZE, SIZE**-0.5, 1, kv_cache_dtype=PRESET)
    table = torch.arange(2 * len(requests), dtype=torch.int32, device=DEVICE).view(-1, 2)
    cache = torch.zeros(table.numel(), 1, PAGE, layout.size, dtype=torch.uint8, device=DEVICE)
    keys, values = torch.randn(2, table.numel() * PAGE, 1, SIZE, device=DEVICE).bfloat16()
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float16
    keys, values = keys.to(dtype), values.to(dtype)
    slots = [range(2 * PAGE * i, 2 * PAGE * i + length) for i, length in enumerate(lengths)]
    cached = torch.tensor([slot for own in slots for slot in own], device=DEVICE)
    attention.do_kv_cache_update(layer, keys[cached], values[cached], cache, cached)
    new = torch.tensor([s for own, n in zip(slots, rows, strict=True) for s in own[-n:]]).to(DEVICE)

    host_lengths = host_lengths or lengths
    common = CommonAttentionMetadata(
        query_start_loc=starts.to(DEVICE),
        query_start_loc_cpu=starts,
        seq_lens=torch.tensor(lengths, dtype=torch.int32, device=DEVICE),
        seq_lens_cpu_upper_bound=torch.tensor(host_lengths, dtype=torch.int32),
        num_reqs=len(requests),
        num_actual_tokens=sum(rows),
        max_query_len=max(rows),
        max_seq_len=max(host_lengths),
        block_table_tensor=table,
        slot_mapping=new,
    )
    spec = AttentionSpec(block_size=PAGE, num_kv_heads=1, head_size=SIZE, dtype=torch.uint8)
    builder = backend.get_builder_cls()(spec, ["layer"], config, torch.device(DEVICE))
    query = torch.randn(sum(rows), HEADS, SIZE, device=DEVICE).to(dtype)
    out = torch.full_like(query, torch.nan)
    before = engagement.totals()
    batch = builder.build(common_prefix_len=0, common_attn_metadata=common)
    attention.forward(layer, query, keys[new], values[new], cache, batch, output=out)

    tensors = query, cache.transpose(1, 2), table, starts, common.seq_lens
    expected = reference.attend(
        *tensors, layout=layout, centroids=layer._tq_centroids, scale=SIZE**-0.5
    )
    errors = [
        float((got - want).norm() / want.norm())
        for got, want in zip(out.split(rows), expected.split(rows), strict=True)
    ]
    engaged = {id_ for id_, count in engagement.totals().items() if count > before.get(id_, 0)}
    return errors, engaged


@pytest.mark.parametrize(
    ("patches", "is_right"), [((), False), (("P67",), True), (("P65",), True)], ids=str
)
def test_verification_when_the_hosts_length_is_stale(backend_with, config, patches, is_right):
    """Under a captured graph or async scheduling, only the device knows the true length."""
    (error,), engaged = step(backend_with(*patches), config, [(4, 10)], host_lengths=[13])
    assert error < 5e-3 if is_right else error > 0.1
    assert engaged == set(patches)


@pytest.mark.parametrize(
    ("patches", "requests", "engages"),
    [
        (["P40"], [(1, 18), (1, 5)], {"P40"}),
        (["P40"], [(4, 9)], set()),
        (["P67"], [(1, 9)], set()),
        (["P67"], [(4, 18), (1, 5), (2, 7)], {"P67"}),
        # Decode rows ahead of a continued prefill, which stays with stock.
        (["P40"], [(1, 9), (6, 11)], {"P40"}),
        (["P67"], [(1, 9), (6, 11)], set()),
        (["P40", "P67"], [(4, 9), (1, 5), (6, 11)], {"P67"}),
    ],
    ids=str,
)
def test_each_patch_takes_its_own_rows(backend_with, config, patches, requests, engages):
    errors, engaged = step(backend_with(*patches), config, requests)
    assert max(errors) < 5e-3
    assert engaged == engages


def test_p40_replaces_stocks_program_for_each_query_head(backend_with, config, monkeypatch):
    from vllm.v1.attention.backends import turboquant_attn

    kernel, calls = turboquant_attn.triton_turboquant_decode_attention, []
    monkeypatch.setattr(
        turboquant_attn,
        "triton_turboquant_decode_attention",
        lambda **arguments: calls.append(1) or kernel(**arguments),
    )
    step(backend_with(), config, [(1, 5)])
    assert len(calls) == 1
    step(backend_with("P40"), config, [(1, 5)])
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("patches", "rows", "mode"),
    [
        ((), 4, "FULL_AND_PIECEWISE"),
        (("P67",), 4, "FULL_AND_PIECEWISE"),
        (("P65",), 4, "PIECEWISE"),
        (("P65",), 1, "FULL_AND_PIECEWISE"),
    ],
    ids=str,
)
def test_graph_mode_of_an_uncompiled_model(backend_with, config, patches, rows, mode):
    from vllm.config import CompilationConfig

    support = backend_with(*patches).get_builder_cls().get_cudagraph_support(config, None)
    graphs = CompilationConfig(
        mode=0, cudagraph_mode="FULL_AND_PIECEWISE", splitting_ops=[], use_breakable_cudagraph=True
    )
    assert graphs.resolve_cudagraph_mode_and_sizes(support, "TURBOQUANT", rows).name == mode


def test_a_head_size_beyond_the_kernel_points_to_p65(backend_with):
    with pytest.raises(RuntimeError, match=r"head size 512 .* Use P65"):
        backend_with("P67").get_impl_cls()(8, 512, 1.0, 2, kv_cache_dtype=PRESET)
