"""Quantises keys and values into our blocks, in one launch.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data. `G` is a `layout.Geometry`.
"""

import torch
import triton
import triton.language as tl

from genesis_kernels.turboquant import bits, quantise
from genesis_kernels.turboquant.layout import SlotLayout


@triton.jit
def _write_key(
    p_block: tl.tensor,
    i_token: tl.tensor,
    b_key: tl.tensor,
    p_centroids: tl.tensor,
    G: tl.constexpr,
) -> None:
    i_column = tl.arange(0, b_key.shape[0])
    if G.KEY_BITS == 8:
        i_byte = i_column // 4 * 4 + i_column % 2 * 2 + 1 - i_column // 2 % 2
        p_bytes = p_block.to(tl.pointer_type(tl.uint8)) + i_token * G.D
        tl.store(p_bytes + i_byte, quantise.to_e4m3(b_key), i_column < G.D)
    else:
        b_codes, factor = quantise.key_codes(b_key, p_centroids, G.KEY_BITS)
        tl.store((p_block + G.FACTORS_AT).to(tl.pointer_type(tl.uint16)) + i_token, factor)
        if G.KEY_BITS == 4:
            b_sign_at = i_column % 4 * 8 + 7 - i_column % 8 // 4 * 4
            b_signs = (b_codes < 8).to(tl.uint32) << b_sign_at.to(tl.uint32)
            b_words = quantise.words_of_eight(tl.where(b_codes < 8, 7 - b_codes, b_codes - 8), 4)
            b_words += tl.sum(tl.reshape(b_signs, [G.D // 8, 8]), 1)
            tl.store(p_block + i_token * (G.D // 8) + tl.arange(0, G.D // 8), b_words)
        else:
            WORDS: tl.constexpr = G.D // 32
            eights = bits.split_four(tl.reshape(quantise.words_of_eight(b_codes, 4), [WORDS, 2, 2]))
            for plane in tl.static_range(3):
                b_words = eights[plane] | (((eights[3] >> plane) & 0x11111111) << 3)
                tl.store(p_block + (16 * plane + i_token) * WORDS + tl.arange(0, WORDS), b_words)


@triton.jit
def _write_value(
    p_block: tl.tensor, i_token: tl.tensor, b_value: tl.tensor, G: tl.constexpr
) -> None:
    b_groups, value_range = quantise.value_codes(b_value, G.VALUE_BITS)
    tl.store(p_block + G.RANGES_AT + i_token, value_range)
    i_group = tl.arange(0, b_groups.shape[0])
    b_real, p_halves = i_group < G.D // 8, (p_block + G.VALUES_AT).to(tl.pointer_type(tl.uint16))
    if G.VALUE_BITS == 4:
        p_low = p_halves + 32 * i_group + i_token // 2 * 4 + i_token % 2
        tl.store(p_low, b_groups.to(tl.uint16), b_real)
        tl.store(p_low + 2, (b_groups >> 16).to(tl.uint16), b_real)
    else:
        tl.store(p_halves + 16 * i_group + i_token, b_groups.to(tl.uint16), b_real)
        p_bytes = (p_block + G.VALUES_AT + G.D).to(tl.pointer_type(tl.uint8)) + 16 * i_group
        i_byte = i_token // 4 * 4 + i_token % 2 * 2 + i_token // 2 % 2
        tl.store(p_bytes + i_byte, (b_groups >> 16).to(tl.uint8), b_real)


@triton.jit(do_not_specialize_on_alignment=["p_slots"])
def _store_token(
    p_key: tl.tensor,
    p_value: tl.tensor,
    p_cache: tl.tensor,
    p_slots: tl.tensor,
    p_centroids: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    G: tl.constexpr,
) -> None:
    i_row, i_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    i_slot = tl.load(p_slots + i_row).to(tl.int64)
    if i_slot < 0:
        return
    p_block = p_cache.to(tl.pointer_type(tl.uint32)) + i_slot // G.PAGE * G.PAGE_STRIDE
    p_block += (i_slot % G.PAGE // 16 * G.KV_HEADS + i_head) * G.BLOCK
    i_token = (i_slot % 16).to(tl.int32)
    b_key = quantise.load_head(p_key + i_row * key_stride + i_head * G.D, G.D)
    b_value = quantise.load_head(p_value + i_row * value_stride + i_head * G.D, G.D)
    _write_key(p_block, i_token, b_key, p_centroids, G)
    _write_value(p_block, i_token, b_value, G)


def store(
    key: torch.Tensor,
    value: torch.Tensor,
    cache: torch.Tensor,
    slots: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
) -> None:
    """key, value: [tokens, kv_heads, head_size]; slots: [tokens], where -1 skips the token.

    cache: uint8 [pages, page_size, kv_heads, layout.size]
    centroids: float32, ascending, and symmetric about zero
    """
    assert key.shape == value.shape == (len(slots), cache.shape[2], layout.head_size)
    assert key[:1].is_contiguous() and value[:1].is_contiguous() and slots.is_contiguous()
    _store_token[key.shape[:2]](
        *(key, value, cache, slots, centroids, key.stride(0), value.stride(0)),
        G=layout.geometry(cache),
        num_warps=1,
    )
