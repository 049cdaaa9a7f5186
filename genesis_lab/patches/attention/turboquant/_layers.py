"""Which kernel reads the TurboQuant cache of a loaded model: stock's or ours."""

from typing import Any

from genesis_lab.catalogue.loaded_model import LoadedModel, is_instance

STOCK_IMPL = "vllm.v1.attention.backends.turboquant_attn:TurboQuantAttentionImpl"
_OUR_IMPL = "genesis_lab.patches.attention.turboquant._backend:AttentionImpl"


def turboquant_impls(loaded: LoadedModel) -> list[Any]:
    """Returns the `impl` of each attention layer whose cache is TurboQuant."""
    impls = (getattr(module, "impl", None) for module in loaded.modules)
    return [impl for impl in impls if is_instance(impl, STOCK_IMPL)]


def stock_kernel_unused_reason(loaded: LoadedModel) -> str | None:
    """Returns why stock's decode kernel never runs in this model, or None if it does."""
    impls = turboquant_impls(loaded)
    if not impls:
        return "no layer has a TurboQuant cache"
    if all(is_instance(impl, _OUR_IMPL) for impl in impls):
        return "our kernel reads the TurboQuant cache in place of stock's"
    return None
