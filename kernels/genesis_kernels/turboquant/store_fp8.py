"""Writes stock's `turboquant_k8v4` slots with e4m3 keys, also on cards that lack that type."""

import torch
import triton
import triton.language as tl

from genesis_kernels.attention.bits import to_fp8
from genesis_kernels.turboquant import quantise


@triton.jit(do_not_specialize_on_alignment=["p_slot_mapping"])
def _store_slot(
    p_key: tl.tensor,
    p_value: tl.tensor,
    p_kv_cache: tl.tensor,
    p_slot_mapping: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    BLOCK_STRIDE: tl.constexpr,
    TOKEN_STRIDE: tl.constexpr,
    HEAD_STRIDE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    D: tl.constexpr,
) -> None:
    i_token = tl.program_id(0).to(tl.int64)
    i_head = tl.program_id(1).to(tl.int64)
    i_slot = tl.load(p_slot_mapping + i_token).to(tl.int64)
    if i_slot < 0:
        return
    p_slot = p_kv_cache + i_slot // BLOCK_SIZE * BLOCK_STRIDE + i_slot % BLOCK_SIZE * TOKEN_STRIDE
    p_slot += i_head * HEAD_STRIDE
    b_key = quantise.load_head(p_key + i_token * key_stride + i_head * D, D)
    o_column = tl.arange(0, b_key.shape[0])
    tl.store(p_slot + o_column, to_fp8(b_key, 4), o_column < D)

    b_value = quantise.load_head(p_value + i_token * value_stride + i_head * D, D)
    b_groups, value_range = quantise.quantise_value(b_value, 4)
    p_values = (p_slot + D).to(tl.pointer_type(tl.uint32))
    o_group = tl.arange(0, b_groups.shape[0])
    tl.store(p_values + o_group, b_groups, o_group < D // 8)
    tl.store(p_values + D // 8, value_range)


def store_fp8(
    key: torch.Tensor, value: torch.Tensor, kv_cache: torch.Tensor, slot_mapping: torch.Tensor
) -> None:
    """Quantises each token's key and value, and writes them to its slot in stock's layout.

    key, value: [num_tokens, num_kv_heads, head_size]
    kv_cache: uint8 [num_blocks, block_size, num_kv_heads, slot_size]
    slot_mapping: [num_tokens], where -1 skips the token
    """
    num_tokens, num_kv_heads, head_size = key.shape
    assert value.shape == key.shape and head_size % 8 == 0
    assert key[:1].is_contiguous() and value[:1].is_contiguous()
    assert len(slot_mapping) == num_tokens and slot_mapping.is_contiguous()
    assert kv_cache.dtype == torch.uint8 and kv_cache.shape[3] >= head_size * 3 // 2 + 4
    assert kv_cache.stride(3) == 1 and all(stride % 4 == 0 for stride in kv_cache.stride()[:3])
    _store_slot[num_tokens, num_kv_heads](
        p_key=key,
        p_value=value,
        p_kv_cache=kv_cache,
        p_slot_mapping=slot_mapping,
        key_stride=key.stride(0),
        value_stride=value.stride(0),
        BLOCK_STRIDE=kv_cache.stride(0),
        TOKEN_STRIDE=kv_cache.stride(1),
        HEAD_STRIDE=kv_cache.stride(2),
        BLOCK_SIZE=kv_cache.shape[1],
        D=head_size,
        num_warps=1,
    )
