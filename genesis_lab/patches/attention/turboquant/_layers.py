"""Which kernel reads the TurboQuant cache of a loaded model: stock's or ours."""

from typing import Any

from genesis_lab.catalogue.loaded_model import LoadedModel, is_instance

STOCK_IMPL = "vllm.v1.attention.backends.turboquant_attn:TurboQuantAttentionImpl"
_OUR_IMPL = "genesis_lab.patches.attention.turboquant._backend:Attention"


def implementations(loaded: LoadedModel) -> list[Any]:
    """One for each attention layer whose cache is TurboQuant."""
    held = (getattr(module, "impl", None) for module in loaded.modules)
    return [impl for impl in held if is_instance(impl, STOCK_IMPL)]


def why_stock_kernel_is_unused(loaded: LoadedModel) -> str | None:
    found = implementations(loaded)
    if not found:
        return "no layer has a TurboQuant cache"
    if all(is_instance(impl, _OUR_IMPL) for impl in found):
        return "our kernel reads the TurboQuant cache in place of stock's"
    return None
