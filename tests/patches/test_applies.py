"""Where the config's forecast is wrong, on tiny models as vLLM builds them."""

import json
from dataclasses import replace

import pytest

from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.catalogue.registry import find_patch
from genesis_lab.overlay.engine_features import features_from_vllm_config
from genesis_lab.server import synthetic
from tests.patches.attention.turboquant.one_layer import DEVICE, PRESET

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="a GPU picks other kernels")

DENSE = synthetic.MODELS[synthetic.TINY] | {"num_hidden_layers": 1}
HYBRID = synthetic.MODELS[synthetic.TINY_HYBRID]
GEGLU = DENSE | {
    "architectures": ["GemmaForCausalLM"],
    "model_type": "gemma",
    "hidden_act": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
}
EXPERTS = DENSE | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


@pytest.fixture
def build(one_rank, tmp_path, monkeypatch):
    """Builds the layers of a config.json, which is when vLLM chooses their kernels."""
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.model_executor.models import registry
    from vllm.utils.torch_utils import set_default_torch_dtype

    # vLLM would import itself again, in a new process, to inspect each architecture.
    monkeypatch.setattr(registry, "_run_in_subprocess", lambda inspect: inspect())

    def build_model(model_config, **options):
        (tmp_path / "config.json").write_text(json.dumps(model_config))
        options = {"skip_tokenizer_init": True, "enforce_eager": True} | options
        config = EngineArgs(model=str(tmp_path), **options).create_engine_config()
        with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
            return LoadedModel((initialize_model(config),), config)

    return build_model


def forecast(patch_id, loaded):
    return find_patch(patch_id).applies(
        features_from_vllm_config(loaded.vllm_config, tool_parser=None)
    )


def why_inapplicable(patch_id, loaded):
    return find_patch(patch_id).why_inapplicable(loaded)


def force_supported(kernel, monkeypatch):
    for method in ("is_supported", "can_implement"):
        monkeypatch.setattr(kernel, method, lambda *args: (True, None), raising=False)


def test_pn12_needs_swiglu(build):
    assert why_inapplicable("PN12", build(DENSE)) is None
    geglu = build(GEGLU)
    assert forecast("PN12", geglu) and "no SwiGLU layer" in why_inapplicable("PN12", geglu)
    assert why_inapplicable("GL1", geglu) == "the embedding table also gives the logits"


def test_pn12_and_pn25_go_by_what_is_really_compiled(build):
    loaded = build(DENSE)
    assert "not compiled" in why_inapplicable("PN25", loaded)
    loaded.models[0].model.do_not_compile = False
    assert why_inapplicable("PN25", loaded) is None and "is compiled" in why_inapplicable(
        "PN12", loaded
    )


@pytest.mark.parametrize(
    ("backend", "reason"),
    [("flashinfer", "GDN prefill runs on flashinfer, not Triton"), ("triton", "CPU kernel")],
)
def test_pn59_needs_tritons_prefill(build, monkeypatch, backend, reason):
    from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as gdn

    # What vLLM resolves on Hopper, and on Ampere.
    monkeypatch.setattr(gdn, "_resolve_gdn_prefill_backend", lambda config: ("auto", backend))
    loaded = build(HYBRID)
    assert forecast("PN59", loaded) and reason in why_inapplicable("PN59", loaded)
    for layer in loaded.modules:
        if isinstance(layer, gdn.QwenGatedDeltaNetAttention):
            layer._forward_method = layer.forward_cuda
    assert (why_inapplicable("PN59", loaded) is None) == (backend == "triton")


def test_p23_needs_marlin_and_a_setting(build, switch_on, monkeypatch):
    from vllm.model_executor.kernels import linear
    from vllm.model_executor.layers.quantization import auto_gptq

    def build_with(kernel):
        force_supported(kernel, monkeypatch)
        monkeypatch.setattr(auto_gptq, "choose_mp_linear_kernel", lambda config: kernel)
        return build(DENSE | {"quantization_config": GPTQ})

    hopper = build_with(linear.MacheteLinearKernel)
    ampere = build_with(linear.MarlinLinearKernel)
    switch_on()
    assert "no tuning table has `marlin`" in why_inapplicable("P23", ampere)
    switch_on(VLLM_MARLIN_FP32_REDUCE="0")
    assert why_inapplicable("P23", ampere) is None
    assert forecast("P23", hopper)
    assert why_inapplicable("P23", hopper) == "the layers run on MacheteLinearKernel, not Marlin"
    assert why_inapplicable("P91", ampere) == "every shard holds whole groups"


def test_p81_needs_tritons_block_kernel(build, monkeypatch):
    from vllm.model_executor.kernels import linear

    def build_with(kernel):
        force_supported(kernel, monkeypatch)
        monkeypatch.setattr(linear, "choose_scaled_mm_linear_kernel", lambda **kwargs: kernel)
        return build(DENSE | {"quantization_config": BLOCK_FP8})

    assert why_inapplicable("P81", build_with(linear.TritonFp8BlockScaledMMKernel)) is None
    ampere = build_with(linear.MarlinFP8ScaledMMLinearKernel)
    assert forecast("P81", ampere) and "run on MarlinFP8" in why_inapplicable("P81", ampere)


def test_p24_needs_tritons_experts_and_a_table(build, switch_on, monkeypatch):
    from vllm.distributed import parallel_state
    from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as unquantized
    from vllm.model_executor.layers.fused_moe.experts import gpt_oss_triton_kernels_moe, triton_moe

    monkeypatch.setattr(parallel_state, "_EP", parallel_state.get_tp_group())

    def build_with(experts_class):
        choice = unquantized.UnquantizedMoeBackend.TRITON, experts_class
        monkeypatch.setattr(unquantized, "select_unquantized_moe_backend", lambda **kwargs: choice)
        loaded = build(EXPERTS)
        layer = loaded.models[0].model.layers[0].mlp.experts.routed_experts
        layer.quant_method._init_moe_kernel(layer)
        return loaded

    other = build_with(gpt_oss_triton_kernels_moe.OAITritonExperts)
    assert forecast("P24", other) and "run on OAITritonExperts" in why_inapplicable("P24", other)
    triton = build_with(triton_moe.TritonExperts)
    switch_on("P24")
    assert why_inapplicable("P24", triton) == "no tuning table has `moe` for this card"
    shape = {"format": "bf16", "experts": 4, "used": 2, "width": 128, "hidden": 512, "rows": 4}
    switch_on(table=[("moe", shape, {"warps": 2})])
    assert why_inapplicable("P24", triton) is None and why_inapplicable("P99", triton) is None


@pytest.mark.parametrize("patches", [(), ("P40",), ("P40", "P38")], ids=str)
def test_pn14_and_p99_need_stocks_turboquant_kernel(build, backend_with, patches):
    from vllm.v1.attention import selector

    backend_with(*patches)
    selector._cached_get_attn_backend.cache_clear()
    # vLLM leaves the first and last two layers uncompressed.
    loaded = build(DENSE | {"num_hidden_layers": 5}, kv_cache_dtype=PRESET)
    loaded = replace(loaded, patch_ids=patches)
    selector._cached_get_attn_backend.cache_clear()
    assert forecast("PN14", loaded) and forecast("P99", loaded)
    assert (why_inapplicable("PN14", loaded) is None) == (patches == ())
    assert (why_inapplicable("P99", loaded) is None) == (patches != ("P40",))
