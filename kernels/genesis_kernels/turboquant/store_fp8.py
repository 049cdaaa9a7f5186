"""Writes stock's `turboquant_k8v4` slots with e4m3 keys, also on cards that have no such type.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data.
"""

import torch
import triton
import triton.language as tl

from genesis_kernels.turboquant import quantise


@triton.jit(do_not_specialize_on_alignment=["p_slots"])
def _store_slot(
    p_key: tl.tensor,
    p_value: tl.tensor,
    p_cache: tl.tensor,
    p_slots: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    PAGE_STRIDE: tl.constexpr,
    TOKEN_STRIDE: tl.constexpr,
    HEAD_STRIDE: tl.constexpr,
    PAGE: tl.constexpr,
    D: tl.constexpr,
) -> None:
    i_token, i_head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    i_slot = tl.load(p_slots + i_token).to(tl.int64)
    if i_slot < 0:
        return
    p_slot = p_cache + i_slot // PAGE * PAGE_STRIDE + i_slot % PAGE * TOKEN_STRIDE
    p_slot += i_head * HEAD_STRIDE
    b_key = quantise.load_head(p_key + i_token * key_stride + i_head * D, D)
    i_column = tl.arange(0, b_key.shape[0])
    tl.store(p_slot + i_column, quantise.to_e4m3(b_key), i_column < D)

    b_value = quantise.load_head(p_value + i_token * value_stride + i_head * D, D)
    b_groups, value_range = quantise.value_codes(b_value, 4)
    p_values, i_group = (p_slot + D).to(tl.pointer_type(tl.uint32)), tl.arange(0, b_groups.shape[0])
    tl.store(p_values + i_group, b_groups, i_group < D // 8)
    tl.store(p_values + D // 8, value_range)


def store_fp8(
    key: torch.Tensor, value: torch.Tensor, cache: torch.Tensor, slots: torch.Tensor
) -> None:
    """key, value: [tokens, kv_heads, head_size]; slots: [tokens], where -1 skips the token.

    cache: uint8 [pages, page_size, kv_heads, slot bytes]
    """
    tokens, heads, size = key.shape
    assert value.shape == key.shape and size % 8 == 0
    assert key[:1].is_contiguous() and value[:1].is_contiguous()
    assert len(slots) == tokens and slots.is_contiguous()
    assert cache.dtype == torch.uint8 and cache.shape[3] >= size * 3 // 2 + 4
    assert cache.stride(3) == 1 and all(stride % 4 == 0 for stride in cache.stride()[:3])
    _store_slot[tokens, heads](
        *(key, value, cache, slots, key.stride(0), value.stride(0), *cache.stride()[:3]),
        PAGE=cache.shape[1],
        D=size,
        num_warps=1,
    )
