"""The engine options with which a user trades exactness for memory or speed."""

from typing import Any

from genesis_lab.server.spec import ServerSpec

CACHE_OPTIONS = (
    "kv_cache_dtype",
    "kv_cache_dtype_skip_layers",
    "mamba_cache_dtype",
    "mamba_ssm_cache_dtype",
    "enable_mamba_cache_stochastic_rounding",
)
ARITHMETIC_OPTIONS = ("dtype", "quantization", "quantization_config")
_UNCOMPRESSED = ("auto", "bfloat16", "float16")


def has_compressed_cache(spec: ServerSpec) -> bool:
    """Returns whether the KV cache is quantised."""
    return spec.features.kv_cache_dtype not in _UNCOMPRESSED


def non_default_options(spec: ServerSpec) -> dict[str, Any]:
    """Returns the precision options that the spec sets to something other than vLLM's default."""
    return {
        name: spec.engine[name]
        for name in (*CACHE_OPTIONS, *ARITHMETIC_OPTIONS)
        if spec.engine.get(name) not in (None, "auto", False, [])
    }


def lossy_patches(spec: ServerSpec) -> list[str]:
    """Returns the ids of the spec's patches that are not exact."""
    return [patch.id for patch in spec.plan.patches if not patch.exact]
