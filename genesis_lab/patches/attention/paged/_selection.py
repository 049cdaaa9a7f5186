"""Decides for each attention layer whether our backend serves it, and keeps the reasons."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.attention import attention as layer_module
from vllm.model_executor.models.config import Gemma4Config
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from genesis_kernels.attention.geometry import check_head_size
from genesis_lab.catalogue.features import DEFAULT_BACKEND_MARK
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.attention.paged import _beside_turboquant
from genesis_lab.patches.attention.paged._formats import page_format

# Why layers of this process were left to stock, each cause once.
reasons: list[str] = []


def _named_backend(config: VllmConfig) -> str | None:
    """Returns the backend that the user has asked for, for the model that is being built."""
    attention = config.attention_config
    if attention.backend_per_kind:
        return "backend_per_kind"
    if attention.backend is None:
        return None
    marks = config.additional_config
    is_default = isinstance(marks, dict) and marks.get(DEFAULT_BACKEND_MARK)
    default = AttentionBackendEnum.TRITON_ATTN
    draft_backend = config.speculative_config and config.speculative_config.attention_backend
    if is_default and attention.backend == default and draft_backend != default:
        return None
    return str(attention.backend.name)


def _why_not_this_card(config: VllmConfig, runs_on_cpu: bool) -> str | None:
    if not current_platform.is_cuda():
        return None if runs_on_cpu else "its kernel is for NVIDIA GPUs"
    major = current_platform.get_device_capability().major
    if major < 8:
        return "its kernel needs SM 8.0 or later"
    if major not in (8, 12) and config.attention_config.flash_attn_version != 2:
        return "stock has kernels that were written for this GPU"
    return None


def _why_not_this_engine(config: VllmConfig) -> str | None:
    if named := _named_backend(config):
        return f"the attention backend is set to {named}"
    if config.model_config.dtype not in (torch.float16, torch.bfloat16):
        return "its kernel needs a model in bfloat16 or float16"
    parallel = config.parallel_config
    speculation = config.speculative_config
    return _first_missing(
        {
            "batch invariance": envs.VLLM_BATCH_INVARIANT,
            "context parallelism": (
                parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1
            ),
            "adaptive verification": speculation and speculation.enable_adaptive_verification,
            "a window beside a global prefix": config.model_config.rswa_window is not None,
            "fast prefill over a shared cache": config.cache_config.kv_sharing_fast_prefill,
        }
    )


def _first_missing(features_used: Mapping[str, Any]) -> str | None:
    used = (name for name, is_used in features_used.items() if is_used)
    return next((f"its kernel lacks {name}" for name in used), None)


def _why_not_this_layer(layer: Mapping[str, Any], has_scales_per_head: bool) -> str | None:
    try:
        check_head_size(layer["head_size"])
    except ValueError as error:
        return f"the {error}"
    options = layer["extra_impl_args"]
    return _first_missing(
        {
            "encoder attention": layer["attn_type"] != AttentionType.DECODER,
            "ALiBi": layer["alibi_slopes"] is not None,
            "attention sinks": options.get("sinks") is not None,
            "values of another size than keys": (
                layer["head_size_v"] not in (None, layer["head_size"])
            ),
            "FP8 scales for each head": has_scales_per_head,
            "quantised queries": layer["query_pre_quantized"],
            **{f"the option {name}": value is not None for name, value in options.items()},
        }
    )


def install(runs_on_cpu: bool) -> None:
    """Hooks the construction of attention layers."""
    signature = inspect.signature(layer_module.Attention.__init__)
    # The arguments of the layer that is being built, most of which vLLM's selector is not told.
    layer: dict[str, Any] = {}

    def why_not(has_scales_per_head: bool = False) -> str | None:
        config = get_current_vllm_config()
        return (
            _why_not_this_card(config, runs_on_cpu)
            or _why_not_this_engine(config)
            or _why_not_this_layer(layer, has_scales_per_head)
        )

    @around(layer_module.Attention, "__init__")
    def build_layer(stock: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        layer.update(bound.arguments)
        if layer["attn_backend"] is None and not why_not():
            bound.arguments["cache_config"] = _beside_turboquant.cache_config_for(layer)
        try:
            stock(*bound.args, **bound.kwargs)
        finally:
            layer.clear()

    @around(layer_module, "get_attn_backend")
    def choose_backend(
        stock: Callable[..., Any],
        head_size: int,
        dtype: torch.dtype,
        kv_cache_dtype: str,
        **needs: Any,
    ) -> Any:
        from genesis_lab.patches.attention.paged._backend import Backend

        reason = why_not(needs["use_per_head_quant_scales"])
        if not reason and _beside_turboquant.needs_our_choice(layer, kv_cache_dtype):
            return _beside_turboquant.turboquant_backend(head_size)
        if not reason and page_format(kv_cache_dtype, dtype):
            return Backend
        reason = reason or f"the cache is {kv_cache_dtype}"
        if reason not in reasons:
            reasons.append(reason)
        return stock(head_size, dtype, kv_cache_dtype, **needs)

    @around(Gemma4Config, "verify_and_update_config")
    def mark_default_backend(stock: Callable[[VllmConfig], None], config: VllmConfig) -> None:
        is_unnamed = config.attention_config.backend is None
        stock(config)
        if (
            is_unnamed
            and config.attention_config.backend
            and type(config.additional_config) is dict
        ):
            config.additional_config[DEFAULT_BACKEND_MARK] = True
