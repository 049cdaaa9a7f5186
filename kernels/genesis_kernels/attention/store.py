"""Writes keys and values into stock's pages, with the same bytes as stock's own kernels."""

import torch
import triton
import triton.language as tl

from genesis_kernels.attention.bits import to_fp8
from genesis_kernels.attention.pages import Pages


@triton.jit
def _store_half(
    p_input: tl.tensor, p_words: tl.tensor, p_scale: tl.tensor, CACHE: tl.constexpr
) -> None:
    """Stores one key or one value."""
    o_column = tl.arange(0, triton.next_power_of_2(CACHE.D))
    m_column = o_column < CACHE.D
    b_input = tl.load(p_input + o_column, m_column, 0)
    if CACHE.PER_WORD == 2:
        b_elements = b_input.to(tl.bfloat16 if CACHE.FORMAT == "bfloat16" else tl.float16)
    elif CACHE.FORMAT == "int8_per_token_head":
        b_float = b_input.to(tl.float32)
        scale = tl.maximum(tl.max(tl.abs(b_float)) / 127, 1e-6)
        tl.store(p_words.to(tl.pointer_type(tl.float32)) + CACHE.D // 4, scale)
        b_elements = (b_float * (1 / scale) + tl.where(b_float < 0, -0.5, 0.5)).to(tl.int8)
    else:
        b_scaled = tl.div_rn(b_input.to(tl.float32), tl.load(p_scale))
        b_elements = to_fp8(b_scaled, 4 if CACHE.FORMAT == "fp8_e4m3" else 5)
    tl.store(p_words.to(tl.pointer_type(b_elements.dtype)) + o_column, b_elements, m_column)


@triton.jit(do_not_specialize_on_alignment=["p_slot_mapping"])
def _store_slot(
    p_key: tl.tensor,
    p_value: tl.tensor,
    p_kv_cache: tl.tensor,
    p_slot_mapping: tl.tensor,
    p_key_scale: tl.tensor,
    p_value_scale: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    CACHE: tl.constexpr,
) -> None:
    i_token = tl.program_id(0).to(tl.int64)
    i_head = tl.program_id(1).to(tl.int64)
    i_slot = tl.load(p_slot_mapping + i_token).to(tl.int64)
    if i_slot < 0:
        return
    p_slot = p_kv_cache + i_slot // CACHE.BLOCK_SIZE * CACHE.BLOCK_STRIDE
    p_slot += i_slot % CACHE.BLOCK_SIZE * CACHE.TOKEN_STRIDE + i_head * CACHE.HEAD_STRIDE
    if tl.program_id(2) == 0:
        _store_half(p_key + i_token * key_stride + i_head * CACHE.D, p_slot, p_key_scale, CACHE)
    else:
        p_input = p_value + i_token * value_stride + i_head * CACHE.D
        _store_half(p_input, p_slot + CACHE.VALUES_OFFSET, p_value_scale, CACHE)


def store(key: torch.Tensor, value: torch.Tensor, pages: Pages, slot_mapping: torch.Tensor) -> None:
    """Writes each token's key and value to its slot, in the pages' format.

    key, value: [num_tokens or more, num_kv_heads, head_size]
    slot_mapping: [num_tokens], where -1 skips the token
    """
    geometry = pages.geometry
    assert key.shape[1:] == value.shape[1:] == (geometry.NUM_KV_HEADS, geometry.D)
    assert key[:1].is_contiguous() and value[:1].is_contiguous() and slot_mapping.is_contiguous()
    _store_slot[min(len(slot_mapping), len(key)), geometry.NUM_KV_HEADS, 2](
        p_key=key,
        p_value=value,
        p_kv_cache=pages.words,
        p_slot_mapping=slot_mapping,
        p_key_scale=pages.key_scale,
        p_value_scale=pages.value_scale,
        key_stride=key.stride(0),
        value_stride=value.stride(0),
        CACHE=geometry,
        num_warps=1,
    )
