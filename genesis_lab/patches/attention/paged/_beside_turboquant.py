"""TurboQuant beside the layers that it cannot serve: sliding ones, and DFlash's non-causal ones.

Those get stock's pages and our backend. vLLM wants one page size for all, and would pad
TurboQuant's pages up to theirs. Here their blocks are shortened to fit TurboQuant's page instead.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from vllm.config import CacheConfig, ModelConfig, VllmConfig, get_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.attention.attention import Attention
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.core import kv_cache_planning
from vllm.v1.kv_cache_interface import AttentionSpec

from genesis_kernels.attention.geometry import FLASH_ATTENTION_MAX_HEAD_SIZE
from genesis_kernels.attention.pages import INT8
from genesis_kernels.turboquant.page_fitting import compressed_block, fitting_block
from genesis_lab.overlay.hooks import around


def _mixes_sliding_and_full(model_config: ModelConfig) -> bool:
    layer_types = getattr(model_config.hf_text_config, "layer_types", None) or ()
    return {"sliding_attention", "full_attention"} <= set(layer_types)


def cache_config_for(layer: Mapping[str, Any]) -> CacheConfig | None:
    """Returns the layer's cache config, with another dtype if TurboQuant cannot serve it."""
    cache_config = layer["cache_config"]
    if cache_config is None or not cache_config.cache_dtype.startswith("turboquant_"):
        return cache_config
    from vllm.compilation.backends import model_tag

    config = get_current_vllm_config()
    is_drafter = model_tag != "backbone"
    is_sliding = layer["per_layer_sliding_window"] or cache_config.sliding_window
    if config.attention_config.use_non_causal:
        # Few layers, whose precision sets how many drafts are accepted.
        cache_dtype = "auto"
    elif is_sliding and (is_drafter or _mixes_sliding_and_full(config.model_config)):
        # Half the memory of BF16, and unlike FP8 it needs no calibration.
        cache_dtype = INT8
    else:
        return cache_config
    cache_config = copy.copy(cache_config)
    cache_config.cache_dtype = cache_dtype
    return cache_config


def needs_our_choice(layer: Mapping[str, Any], kv_cache_dtype: str) -> bool:
    """Returns whether this is a TurboQuant layer of Gemma 4, which stock would refuse.

    vLLM gives all of Gemma's layers to Triton attention, for the sake of its images. They are
    causal in these layers.
    """
    model_type = get_current_vllm_config().model_config.hf_text_config.model_type
    return (
        kv_cache_dtype.startswith("turboquant_")
        and model_type.startswith("gemma4")
        and not layer["logits_soft_cap"]
    )


def turboquant_backend(head_size: int) -> Any:
    """Returns TurboQuant's backend, which is ours under P40 or P67."""
    backend = AttentionBackendEnum.TURBOQUANT.get_class()
    if head_size > FLASH_ATTENTION_MAX_HEAD_SIZE and backend.__module__.startswith("vllm."):
        raise ValueError(
            f"Stock's TurboQuant prefill stops at head size {FLASH_ATTENTION_MAX_HEAD_SIZE}, and "
            f"this model has {head_size}. Switch on P40 and P67, or `recommended`."
        )
    return backend


def _bytes_per_token(spec: AttentionSpec) -> int:
    return int(spec.real_page_size_bytes // spec.block_size)


def _sort_specs(specs: Iterable[Any]) -> tuple[list[AttentionSpec], list[AttentionSpec]]:
    """Returns the specs of TurboQuant's layers, and those of the other attention layers."""
    attention = [spec for spec in specs if isinstance(spec, AttentionSpec)]
    compressed = [spec for spec in attention if spec.kv_quant_mode.is_turboquant]
    return compressed, [spec for spec in attention if not spec.kv_quant_mode.is_turboquant]


def _fit_pages(layer_configs: dict[str, Any]) -> dict[str, Any]:
    """Returns the layers with the pages of all others fitted into TurboQuant's."""
    specs = [layer.spec for layer in layer_configs.values()]
    compressed, others = _sort_specs(specs)
    if not compressed or not others:
        return layer_configs
    token_bytes = max(map(_bytes_per_token, compressed))
    widest = max(map(_bytes_per_token, others))
    block_size = compressed_block(compressed[0].block_size, token_bytes, widest)
    page_bytes = block_size * token_bytes

    def fitted(spec: Any) -> Any:
        if spec in compressed:
            return replace(spec, block_size=block_size)
        if spec in others:
            size = fitting_block(block_size, page_bytes, _bytes_per_token(spec))
            return replace(spec, block_size=size, page_size_padded=page_bytes)
        return spec

    return {name: replace(layer, spec=fitted(layer.spec)) for name, layer in layer_configs.items()}


def _attention_specs(config: VllmConfig) -> list[AttentionSpec]:
    layers = config.compilation_config.static_forward_context.values()
    with_cache = (layer for layer in layers if isinstance(layer, Attention))
    pairs = ((layer, layer.get_kv_cache_config(config)) for layer in with_cache)
    return [layer.attn_backend.customize_spec(cache.spec) for layer, cache in pairs if cache]


def install() -> None:
    """Hooks the sizing of pages."""

    @around(EngineArgs, "create_engine_config")
    def create_config(
        stock: Callable[..., Any], options: EngineArgs, *args: Any, **kwargs: Any
    ) -> Any:
        config = stock(options, *args, **kwargs)
        # vLLM leaves a dense model's outer layers uncompressed. Here, as in a hybrid model, few are
        # compressed at all, and one layer in a format of its own would get every layer its own
        # cache group.
        if not options.kv_cache_dtype_skip_layers and _mixes_sliding_and_full(config.model_config):
            config.cache_config.kv_cache_dtype_skip_layers = []
        return config

    @around(kv_cache_planning, "unify_kv_cache_spec_page_size")
    def unify(stock: Callable[..., Any], layer_configs: dict[str, Any]) -> Any:
        return stock(_fit_pages(layer_configs))

    @around(type(current_platform), "_align_hybrid_block_size")
    def align(stock: Callable[..., None], config: VllmConfig, backend: Any) -> None:
        # vLLM rounds a hybrid's block up to a multiple of this, so a fitting block divides it.
        compressed, others = _sort_specs(_attention_specs(config))
        if compressed and others:
            widths = (max(map(_bytes_per_token, specs)) for specs in (compressed, others))
            cache_config = config.cache_config
            cache_config.block_size = compressed_block(cache_config.block_size, *widths)
        stock(config, backend)
