"""P24: launch vLLM's Triton mixture of experts as the tuning table says."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel, type_names
from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.layers import _tiles

# LoRA and batched experts ask for a config too, for kernels that the grid does not run.
CALLER_MODULES = tuple(
    f"vllm.model_executor.layers.fused_moe.{name}" for name in ("fused_moe", "experts.triton_moe")
)
TRITON_EXPERTS = "vllm.model_executor.layers.fused_moe.experts.triton_moe:TritonExperts"


def _table_format(dtype: str | None, block_shape: list[int] | None) -> str | None:
    """Returns the tuning table's name for a format of expert weights, or None if it has none."""
    formats = {(None, ()): "bf16", ("fp8_w8a8", (128, 128)): "fp8"}
    return formats.get((dtype, tuple(block_shape or ())))


def _get_moe_config(
    stock: Callable[..., dict[str, Any]],
    w1_shape: tuple[int, ...],
    w2_shape: tuple[int, ...],
    top_k: int,
    dtype: str | None,
    M: int,
    block_shape: list[int] | None = None,
) -> dict[str, Any]:
    """Returns stock's launch config, overridden by the tuning table's entry if there is one."""
    config = stock(w1_shape, w2_shape, top_k, dtype, M, block_shape)
    weight_format = _table_format(dtype, block_shape)
    experts, hidden, width = w2_shape
    shape = {"experts": experts, "used": top_k, "width": width, "hidden": hidden, "rows": M}
    if weight_format and (settings := tuned.settings("moe", format=weight_format, **shape)):
        engagement.count("P24")
        return config | _tiles.to_vllm_config(settings)
    return config


def install(_: Mapping[str, Any]) -> None:
    from vllm import envs

    if envs.VLLM_BATCH_INVARIANT:
        return  # A launch that depends on the batch size would not be batch invariant.
    # All imported first, or the second would import the first one's wrapper.
    for module in [importlib.import_module(name) for name in CALLER_MODULES]:
        around(module, "try_get_optimal_moe_config")(_get_moe_config)


def inapplicable_reason(loaded: LoadedModel) -> str | None:
    """Returns why P24 would change no launch, or None if it would."""
    from vllm import envs

    if not loaded.expert_kernels:
        return "the model has no experts"
    triton_experts = loaded.kernels(TRITON_EXPERTS)
    if not triton_experts:
        return f"the experts run on {type_names(loaded.expert_kernels)}, not TritonExperts"
    dtype = loaded.vllm_config.model_config.dtype
    if not any(
        _table_format(experts.quant_config.config_name(dtype), experts.block_shape)
        for experts in triton_experts
    ):
        return "the experts' weights are neither 16-bit nor block FP8"
    if envs.VLLM_BATCH_INVARIANT:
        return "VLLM_BATCH_INVARIANT is on"
    return None if tuned.has_entries("moe") else "no tuning table has `moe` for this card"


PATCHES = (
    Patch(
        id="P24",
        name="triton-moe-launch-tuning",
        flag="GENESIS_ENABLE_P24",
        purpose=(
            "Without a tuned file, vLLM launches its Triton mixture of experts by one rule on "
            "every NVIDIA card. This takes tiles, warps and stages from the tuning table of `moe`, "
            "and changes nothing where the table has no entry. Marlin's experts are left alone."
        ),
        applies_when="the model's experts run on Triton, in 16 bits or block FP8",
        applies=lambda engine: engine.has_experts and engine.quantization in (None, "fp8"),
        why_inapplicable=inapplicable_reason,
        install=install,
        counts="layers of experts launched from a table",
        depends_on=tuple(f"{name}:try_get_optimal_moe_config" for name in CALLER_MODULES),
        check_depends_on=(f"{TRITON_EXPERTS}.apply",),
        credit="Genesis",
    ),
)
