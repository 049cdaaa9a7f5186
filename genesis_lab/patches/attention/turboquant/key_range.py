"""GL2: keep the whole range of FP8 keys on cards below SM 8.9."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import ampere_path, engagement, warm_up
from genesis_lab.overlay.hooks import around, around_launch
from genesis_lab.patches.attention.turboquant import _page_layout, _parts

if TYPE_CHECKING:
    import torch

    from genesis_kernels.turboquant.layout import SlotLayout

# e4m3 and e4b15 lay their bits out alike, with exponent biases of 7 and 15. So a reader of stock's,
# which takes our bytes for e4b15, gets every key exactly this much too small.
KEY_CORRECTION = 2.0 ** (15 - 7)


def _some_card_lacks_e4m3() -> bool:
    from vllm.platforms import current_platform

    if ampere_path.is_requested(os.environ):
        return True
    if not current_platform.is_cuda():
        return False
    # Through NVML: the API server and the scheduler must not create a CUDA context.
    cards = range(current_platform.device_count())
    return not all(current_platform.has_device_capability(89, card) for card in cards)


def _changes_pages(cache_dtype: str) -> bool:
    return cache_dtype == "turboquant_k8v4" and _some_card_lacks_e4m3()


def _stock_clips_keys(device: "torch.device") -> bool:
    from vllm.v1.attention.ops import triton_turboquant_decode

    return bool(triton_turboquant_decode._use_fp8_e4b15(device.index or 0))


def _count_our_store(layout: "SlotLayout", device: "torch.device") -> None:
    """Counts a store of our backend, which writes e4m3 itself, where stock's would clip."""
    if not layout.coded_keys and _stock_clips_keys(device):
        engagement.count("GL2")


def _reads_e4b15(constexprs: Mapping[str, Any]) -> bool:
    """Returns whether this launch of a stock kernel takes the keys for e4b15."""
    return bool(constexprs["KEY_FP8"] and constexprs["FP8_E4B15"])


def install(_: Mapping[str, Any]) -> None:
    import torch
    from vllm.v1.attention.backends import turboquant_attn
    from vllm.v1.attention.ops import triton_turboquant_decode

    from genesis_kernels.turboquant.store_fp8 import store_fp8
    from genesis_lab.patches.attention.turboquant import _warm_up

    _page_layout.register(
        _page_layout.LayoutChange("GL2", _page_layout.E4M3_SLOTS, applies_to=_changes_pages)
    )
    _parts.installed.store_callbacks.append(_count_our_store)
    warm_up.register(_warm_up.warm_up)

    @around(turboquant_attn, "triton_turboquant_store")
    def store_e4m3(
        stock: Callable[..., None],
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
        *args: Any,
        key_fp8: bool,
        **kwargs: Any,
    ) -> None:
        if key_fp8 and _stock_clips_keys(key.device):
            store_fp8(key, value, kv_cache, slot_mapping)
            engagement.count("GL2")
        else:
            stock(key, value, kv_cache, slot_mapping, *args, key_fp8=key_fp8, **kwargs)

    @around_launch(triton_turboquant_decode, "_tq_decode_stage1")
    def rescale_scores(stock: Callable[..., Any], *args: Any, **constexprs: Any) -> Any:
        if _reads_e4b15(constexprs):
            constexprs["ATTN_SCALE"] *= KEY_CORRECTION
        return stock(*args, **constexprs)

    @around_launch(turboquant_attn, "_tq_full_dequant_kv")
    def rescale_keys(
        stock: Callable[..., Any],
        kv_cache: torch.Tensor,
        block_table: torch.Tensor,
        centroids: torch.Tensor,
        keys: torch.Tensor,
        *args: Any,
        **constexprs: Any,
    ) -> None:
        stock(kv_cache, block_table, centroids, keys, *args, **constexprs)
        if _reads_e4b15(constexprs):
            keys.mul_(KEY_CORRECTION)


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
        preset="recommended",
    ),
)
