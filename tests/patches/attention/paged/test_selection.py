"""Which layers GL3 takes, as vLLM builds them, and what it says of the others."""

import pytest
import torch

from genesis_lab.catalogue.features import DEFAULT_BACKEND_MARK
from genesis_lab.server import synthetic


@pytest.fixture
def build_layer(monkeypatch):
    """Returns a function that builds a layer under GL3, and gives it and GL3's reasons."""
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.layers.attention import attention
    from vllm.model_executor.models.config import Gemma4Config
    from vllm.utils.torch_utils import set_default_torch_dtype

    from genesis_lab.overlay.cpu.attention import Backend as StockBackend
    from genesis_lab.patches.attention.paged import _selection

    class LenientBackend(StockBackend):
        @staticmethod
        def get_impl_cls():
            return lambda *_, **__: torch.nn.Identity().requires_grad_(False)

    monkeypatch.setattr(torch.nn.Identity, "supports_quant_query_input", False, raising=False)
    monkeypatch.setattr(attention, "get_attn_backend", lambda *_, **__: LenientBackend)
    for owner, name in (
        (attention.Attention, "__init__"),
        (Gemma4Config, "verify_and_update_config"),
    ):
        monkeypatch.setattr(owner, name, vars(owner)[name])
    monkeypatch.setattr(_selection, "reasons", [])
    monkeypatch.setattr(_selection, "_why_not_this_card", lambda *_: None)
    _selection.install(runs_on_cpu=True)

    def build(model=synthetic.TINY, engine=None, cache_dtype="auto", head_size=64, **layer_options):
        options = {"dtype": "float16", "max_model_len": 256} | (engine or {})
        config = EngineArgs(model=str(synthetic.folder(model)), **options).create_engine_config()
        config.cache_config.cache_dtype = cache_dtype
        with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
            layer = attention.Attention(
                4,
                head_size,
                1.0,
                cache_config=config.cache_config,
                prefix="layers.3.attn",
                **layer_options,
            )
        return layer, _selection.reasons

    return build


def is_ours(layer):
    return type(layer.impl).__module__.endswith("paged._backend")


@pytest.mark.parametrize("cache_dtype", ["auto", "fp8", "fp8_e5m2", "int8_per_token_head"])
def test_it_takes_each_usual_cache(build_layer, cache_dtype):
    layer, reasons = build_layer(cache_dtype=cache_dtype, per_layer_sliding_window=9, sinks=None)
    assert is_ours(layer) and not reasons
    assert layer.impl.scoring.window == 9 and layer.query_quant is None


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"engine": {"attention_backend": "FLASHINFER"}}, "backend is set to FLASHINFER"),
        ({"engine": {"attention_backend": "TRITON_ATTN"}}, "backend is set to TRITON_ATTN"),
        ({"engine": {"dtype": "float32"}}, "needs a model in bfloat16 or float16"),
        ({"cache_dtype": "int4_per_token_head"}, "the cache is int4_per_token_head"),
        ({"head_size": 32}, "head size 32 is not a multiple of 16 from 64 to 512"),
        ({"alibi_slopes": [1.0] * 4}, "lacks ALiBi"),
        ({"sinks": torch.zeros(4)}, "lacks attention sinks"),
        ({"head_size_v": 128}, "lacks values of another size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_rest_goes_to_stock_with_its_reason(build_layer, options, reason):
    layer, (given,) = build_layer(**options)
    assert not is_ours(layer) and reason in given


def test_a_backend_that_stands_for_vllms_own_choice_is_replaced(build_layer):
    engine = {"attention_backend": "TRITON_ATTN", "additional_config": {DEFAULT_BACKEND_MARK: True}}
    assert is_ours(build_layer(engine=engine)[0])


@pytest.mark.parametrize(
    ("model", "window", "expected"),
    [
        (synthetic.TINY_GEMMA, 40, "int8_per_token_head"),
        (synthetic.TINY, None, "turboquant_k8v4"),
        # With no full layer beside it, nothing would be left of the cache that was asked for.
        (synthetic.TINY, 40, "turboquant_k8v4"),
    ],
)
def test_a_sliding_layer_beside_turboquant_gets_int8(build_layer, model, window, expected):
    layer, _ = build_layer(model, cache_dtype="turboquant_k8v4", per_layer_sliding_window=window)
    assert layer.kv_cache_dtype == expected


@pytest.mark.parametrize(
    ("major", "flash_attn_version", "reason"),
    [(8, None, None), (12, None, None), (9, 2, None), (9, None, "written for"), (7, 2, "SM 8.0")],
)
def test_it_serves_consumer_cards(monkeypatch, major, flash_attn_version, reason):
    from types import SimpleNamespace

    from genesis_lab.patches.attention.paged import _selection

    capability = SimpleNamespace(major=major)
    platform = SimpleNamespace(is_cuda=lambda: True, get_device_capability=lambda: capability)
    monkeypatch.setattr(_selection, "current_platform", platform)
    config = SimpleNamespace(
        attention_config=SimpleNamespace(flash_attn_version=flash_attn_version)
    )
    given = _selection._why_not_this_card(config, runs_on_cpu=False)
    assert given is None if reason is None else reason in given
