"""GL2: keep the whole range of FP8 keys on cards below SM 8.9."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import engagement, warm_up
from genesis_lab.overlay.hooks import around, around_launch
from genesis_lab.patches.attention.turboquant import _page_layout

# e4m3 and e4b15 lay their bits out alike, with exponent biases of 7 and 15. So a reader of stock's,
# which takes our bytes for e4b15, gets every key exactly this much too small.
MISREAD_BY = 2.0 ** (15 - 7)

installed = False


def install(_: Mapping[str, Any]) -> None:
    from vllm.v1.attention.backends import turboquant_attn as backend
    from vllm.v1.attention.ops import triton_turboquant_decode as decode

    from genesis_kernels.turboquant.store_fp8 import store_fp8
    from genesis_lab.patches.attention.turboquant import _warm_up

    global installed
    installed = True
    _page_layout.guard("GL2")
    warm_up.register(_warm_up.warm_up)

    @around(backend, "triton_turboquant_store")
    def store(stock: Callable[..., None], key: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs["key_fp8"] and decode._use_fp8_e4b15(key.device.index or 0):
            store_fp8(key, *args[:3])
            engagement.count("GL2")
        else:
            stock(key, *args, **kwargs)

    @around_launch(decode, "_tq_decode_stage1")
    def score(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if kwargs["KEY_FP8"] and kwargs["FP8_E4B15"]:
            kwargs["ATTN_SCALE"] *= MISREAD_BY
        return stock(*args, **kwargs)

    @around_launch(backend, "_tq_full_dequant_kv")
    def expand(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        stock(*args, **kwargs)
        if kwargs["KEY_FP8"] and kwargs["FP8_E4B15"]:
            keys = args[3]
            keys.mul_(MISREAD_BY)


PATCHES = (
    Patch(
        id="GL2",
        name="tq-fp8-key-range",
        flag="GENESIS_ENABLE_GL2",
        purpose=(
            "Below SM 8.9, as on an RTX 3090, stock stores FP8 keys in a format that ends at "
            "1.75, and silently clips what lies beyond. This stores the bytes that newer cards "
            "do, which reach 448, with integer operations, and corrects every reader."
        ),
        applies_when="the cache is turboquant_k8v4 and the card is below SM 8.9",
        applies=lambda engine: engine.kv_cache_dtype == "turboquant_k8v4" and not engine.has_e4m3,
        install=install,
        counts="stores of FP8 keys",
        depends_on=(
            "vllm.v1.attention.backends.turboquant_attn:triton_turboquant_store",
            "vllm.v1.attention.backends.turboquant_attn:_tq_full_dequant_kv",
            "vllm.v1.attention.ops.triton_turboquant_decode:_tq_decode_stage1",
            "vllm.v1.attention.ops.triton_turboquant_decode:_use_fp8_e4b15",
            warm_up.INITIALIZE_CACHE,
            *_page_layout.DEPENDS_ON,
        ),
        check_depends_on=(_page_layout.NIXL_HASH,),
        credit="genesis-lab",
        recommended=True,
    ),
)
