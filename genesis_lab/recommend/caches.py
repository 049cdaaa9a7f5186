"""The KV cache dtypes that a model can use on a card."""

from genesis_kernels.attention.geometry import check_head_size
from genesis_lab.patches.attention.turboquant.codebook import HEAD_SIZES as TURBOQUANT_HEAD_SIZES
from genesis_lab.recommend.drafter import DFLASH
from genesis_lab.recommend.request import Request

AUTO = "auto"
INT8 = "int8_per_token_head"
FP8 = "fp8"
# `k3v4_nc` is left out: it costs nearly as much perplexity as `3bit_nc`, and holds less.
TURBOQUANT_DTYPES = ("turboquant_k8v4", "turboquant_4bit_nc", "turboquant_3bit_nc")


def _head_sizes(request: Request) -> list[int]:
    return [request.shape.attention(sliding)[2] for sliding in (False, True)]


def has_fast_attention(request: Request) -> bool:
    """Returns whether GL3 serves this model on this card."""
    for head_size in _head_sizes(request):
        try:
            check_head_size(head_size)
        except ValueError:
            return False
    return request.cards.card.runs_gl3


def _eight_bit_dtypes(request: Request) -> tuple[str, ...]:
    if request.fit({}).deployment.cache_type == FP8:
        # `auto` is already an 8-bit cache, and the one that the checkpoint was made for.
        return ()
    if has_fast_attention(request):
        return INT8, FP8
    # Stock's INT8 attention is slow, but its Triton attention has FP8 only from SM 8.9.
    return (FP8,) if request.cards.card.has_e4m3 else (INT8,)


def _can_use_turboquant(request: Request, drafter: str | None) -> bool:
    full_head_size, _ = _head_sizes(request)
    if full_head_size not in TURBOQUANT_HEAD_SIZES:
        return False
    is_sliding = "sliding" in request.shape.layer_kinds()
    if is_sliding and not str(request.shape.setting("model_type")).startswith("gemma4"):
        return False
    # TurboQuant refuses sliding and non-causal layers, and only GL3 gives those another format.
    needs_gl3 = is_sliding or drafter == DFLASH
    return has_fast_attention(request) or not needs_gl3


def kv_cache_dtypes(request: Request, drafter: str | None) -> tuple[str, ...]:
    """Returns the dtypes that run beside this method of speculation, the largest first."""
    if request.cards.card.is_before_ampere:
        return (AUTO,)
    turboquant = TURBOQUANT_DTYPES if _can_use_turboquant(request, drafter) else ()
    return AUTO, *_eight_bit_dtypes(request), *turboquant
