"""Adapts the config that vLLM has resolved to the catalogue's derivation of features."""

import os
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import EngineFeatures
from genesis_lab.catalogue.features import MODEL_CONFIG_KEYS, derive_features
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.overlay import ampere_path
from genesis_lab.overlay.loading import is_tied

if TYPE_CHECKING:
    from vllm.config import ModelConfig, VllmConfig


def _model_shape(model_config: "ModelConfig") -> ModelShape:
    config = {key: getattr(model_config.hf_text_config, key, None) for key in MODEL_CONFIG_KEYS}
    config["num_experts"] = model_config.get_num_experts()
    config["tie_word_embeddings"] = is_tied(model_config)
    return ModelShape(config)


def features_from_vllm_config(vllm_config: "VllmConfig", tool_parser: str | None) -> EngineFeatures:
    """Returns the features of the engine that is booting. Its config lacks the tool parser."""
    from vllm.platforms import current_platform

    options: dict[str, Any] = {
        "kv_cache_dtype": vllm_config.cache_config.cache_dtype,
        "quantization": vllm_config.model_config.quantization,
        "compilation_config": {"mode": int(vllm_config.compilation_config.mode or 0)},
        "reasoning_parser": vllm_config.structured_outputs_config.reasoning_parser,
        "tool_call_parser": tool_parser,
        "tensor_parallel_size": vllm_config.parallel_config.tensor_parallel_size,
    }
    if vllm_config.speculative_config:
        options["speculative_config"] = {"method": vllm_config.speculative_config.method}
    on_gpu = current_platform.is_cuda()
    # Through NVML: this process must not create a CUDA context.
    is_before_sm89 = on_gpu and not current_platform.has_device_capability(89)
    return derive_features(
        options,
        _model_shape(vllm_config.model_config),
        on_gpu=on_gpu,
        has_e4m3=not (is_before_sm89 or ampere_path.is_requested(os.environ)),
    )
