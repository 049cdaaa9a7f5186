"""Derives an engine's features from its options, its model's `config.json` and its device.

Experiments, advice and the booting server all come here, so that their forecasts agree.
"""

from collections.abc import Mapping
from typing import Any

from genesis_lab.catalogue.declaration import EngineFeatures
from genesis_lab.catalogue.model_shape import ModelShape

# The keys of a model's config that the derivation reads, beside its experts, tying and
# quantisation, for which vLLM has answers of its own.
MODEL_CONFIG_KEYS = (
    "model_type",
    "linear_num_key_heads",
    "linear_num_value_heads",
    "n_group",
    "scoring_func",
)
# In vLLM's `additional_config`, this says that the attention backend is vLLM's own choice, and not
# one that the user has named. GL3 may then replace it.
DEFAULT_BACKEND_MARK = "genesis_lab_backend_is_default"


def _speculative_method(options: Mapping[str, Any]) -> str | None:
    speculative_config = options.get("speculative_config")
    return speculative_config.get("method", "draft_model") if speculative_config else None


def _quantization(options: Mapping[str, Any], model: ModelShape) -> str | None:
    checkpoint = model.setting("quantization_config")
    checkpoint_method = checkpoint.get("quant_method") if isinstance(checkpoint, dict) else None
    return options.get("quantization") or checkpoint_method


def _is_compiled(options: Mapping[str, Any], on_gpu: bool, has_gdn: bool) -> bool:
    if options.get("enforce_eager"):
        return False
    compilation_config = options.get("compilation_config")
    mode = compilation_config.get("mode") if isinstance(compilation_config, dict) else None
    if mode is None:
        # Unless it is told, vLLM compiles a model on a GPU if it has no GDN layers.
        return on_gpu and not has_gdn
    return str(mode).upper() not in ("0", "NONE")


def derive_features(
    options: Mapping[str, Any],
    model: ModelShape | None = None,
    *,
    on_gpu: bool = False,
    has_e4m3: bool = True,
) -> EngineFeatures:
    """Returns the features of an engine with these options of `vllm serve`, in snake_case.

    Without a model, only the features that the options decide are meaningful. A caller that does
    not know the card passes `has_e4m3=False`, the side on which more patches apply.
    """
    model = model or ModelShape({})
    has_gdn = model.has("linear_num_value_heads")
    routes_by_softmax = model.setting("scoring_func", "softmax") == "softmax"
    is_qwen3_next = model.setting("model_type") == "qwen3_next"
    gdn_key_heads = model.setting("linear_num_key_heads")
    gdn_value_heads = model.setting("linear_num_value_heads")
    return EngineFeatures(
        kv_cache_dtype=options.get("kv_cache_dtype") or "auto",
        speculative_method=_speculative_method(options),
        quantization=_quantization(options, model),
        has_experts=model.has_experts,
        has_e4m3=has_e4m3,
        has_gdn=has_gdn,
        has_untied_table_on_gpu=on_gpu and not model.ties_embeddings,
        compiled=_is_compiled(options, on_gpu, has_gdn),
        reasoning_parser=options.get("reasoning_parser") or None,
        tool_parser=options.get("tool_call_parser") or None,
        # As text, since the options of an imported launch may not have been checked yet.
        sharded=str(options.get("tensor_parallel_size") or 1) != "1",
        has_expert_groups=model.has("n_group") and routes_by_softmax,
        has_interleaved_gates=is_qwen3_next and gdn_key_heads == gdn_value_heads,
        on_gpu=on_gpu,
    )
