"""Quantises keys and values into our sub-blocks, in one launch."""

import torch
import triton
import triton.language as tl

from genesis_kernels.attention import bits
from genesis_kernels.turboquant import quantise
from genesis_kernels.turboquant.layout import SlotLayout


@triton.jit
def _write_key(
    p_sub_block: tl.tensor,
    i_token: tl.tensor,
    b_key: tl.tensor,
    p_centroids: tl.tensor,
    CACHE: tl.constexpr,
) -> None:
    o_column = tl.arange(0, b_key.shape[0])
    if CACHE.KEY_BITS == 8:
        o_byte = o_column // 4 * 4 + o_column % 2 * 2 + 1 - o_column // 2 % 2
        p_bytes = p_sub_block.to(tl.pointer_type(tl.uint8)) + i_token * CACHE.D
        tl.store(p_bytes + o_byte, bits.to_fp8(b_key, 4), o_column < CACHE.D)
    else:
        b_codes, factor = quantise.quantise_key(b_key, p_centroids, CACHE.KEY_BITS)
        tl.store(
            (p_sub_block + CACHE.FACTORS_OFFSET).to(tl.pointer_type(tl.uint16)) + i_token, factor
        )
        if CACHE.KEY_BITS == 4:
            b_sign_shift = o_column % 4 * 8 + 7 - o_column % 8 // 4 * 4
            b_signs = (b_codes < 8).to(tl.uint32) << b_sign_shift.to(tl.uint32)
            b_words = quantise.pack_eight_per_word(
                tl.where(b_codes < 8, 7 - b_codes, b_codes - 8), 4
            )
            b_words += tl.sum(tl.reshape(b_signs, [CACHE.D // 8, 8]), 1)
            tl.store(p_sub_block + i_token * (CACHE.D // 8) + tl.arange(0, CACHE.D // 8), b_words)
        else:
            WORDS: tl.constexpr = CACHE.D // 32
            code_words = bits.split_four(
                tl.reshape(quantise.pack_eight_per_word(b_codes, 4), [WORDS, 2, 2])
            )
            for plane in tl.static_range(3):
                b_words = code_words[plane] | (((code_words[3] >> plane) & 0x11111111) << 3)
                tl.store(
                    p_sub_block + (16 * plane + i_token) * WORDS + tl.arange(0, WORDS), b_words
                )


@triton.jit
def _write_value(
    p_sub_block: tl.tensor, i_token: tl.tensor, b_value: tl.tensor, CACHE: tl.constexpr
) -> None:
    b_groups, value_range = quantise.quantise_value(b_value, CACHE.VALUE_BITS)
    tl.store(p_sub_block + CACHE.RANGES_OFFSET + i_token, value_range)
    o_group = tl.arange(0, b_groups.shape[0])
    m_group = o_group < CACHE.D // 8
    p_halves = (p_sub_block + CACHE.VALUES_OFFSET).to(tl.pointer_type(tl.uint16))
    if CACHE.VALUE_BITS == 4:
        p_low = p_halves + 32 * o_group + i_token // 2 * 4 + i_token % 2
        tl.store(p_low, b_groups.to(tl.uint16), m_group)
        tl.store(p_low + 2, (b_groups >> 16).to(tl.uint16), m_group)
    else:
        tl.store(p_halves + 16 * o_group + i_token, b_groups.to(tl.uint16), m_group)
        p_bytes = (p_sub_block + CACHE.VALUES_OFFSET + CACHE.D).to(
            tl.pointer_type(tl.uint8)
        ) + 16 * o_group
        i_byte = i_token // 4 * 4 + i_token % 2 * 2 + i_token // 2 % 2
        tl.store(p_bytes + i_byte, (b_groups >> 16).to(tl.uint8), m_group)


@triton.jit(do_not_specialize_on_alignment=["p_slot_mapping"])
def _store_token(
    p_key: tl.tensor,
    p_value: tl.tensor,
    p_kv_cache: tl.tensor,
    p_slot_mapping: tl.tensor,
    p_centroids: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    CACHE: tl.constexpr,
) -> None:
    i_row = tl.program_id(0).to(tl.int64)
    i_head = tl.program_id(1)
    i_slot = tl.load(p_slot_mapping + i_row).to(tl.int64)
    if i_slot < 0:
        return
    p_sub_block = (
        p_kv_cache.to(tl.pointer_type(tl.uint32)) + i_slot // CACHE.BLOCK_SIZE * CACHE.BLOCK_STRIDE
    )
    p_sub_block += (
        i_slot % CACHE.BLOCK_SIZE // 16 * CACHE.NUM_KV_HEADS + i_head
    ) * CACHE.HEAD_STRIDE
    i_token = (i_slot % 16).to(tl.int32)
    b_key = quantise.load_head(p_key + i_row * key_stride + i_head * CACHE.D, CACHE.D)
    b_value = quantise.load_head(p_value + i_row * value_stride + i_head * CACHE.D, CACHE.D)
    _write_key(p_sub_block, i_token, b_key, p_centroids, CACHE)
    _write_value(p_sub_block, i_token, b_value, CACHE)


def store(
    key: torch.Tensor,
    value: torch.Tensor,
    kv_cache: torch.Tensor,
    slot_mapping: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
) -> None:
    """Quantises each token's key and value, and writes them to its slot of the cache.

    key, value: [num_tokens, num_kv_heads, head_size]
    kv_cache: uint8 [num_blocks, block_size, num_kv_heads, layout.slot_size]
    slot_mapping: [num_tokens], where -1 skips the token
    centroids: float32, ascending, and symmetric about zero
    """
    num_tokens = len(slot_mapping)
    num_kv_heads = kv_cache.shape[2]
    assert key.shape == value.shape == (num_tokens, num_kv_heads, layout.head_size)
    assert key[:1].is_contiguous() and value[:1].is_contiguous() and slot_mapping.is_contiguous()
    _store_token[num_tokens, num_kv_heads](
        p_key=key,
        p_value=value,
        p_kv_cache=kv_cache,
        p_slot_mapping=slot_mapping,
        p_centroids=centroids,
        key_stride=key.stride(0),
        value_stride=value.stride(0),
        CACHE=layout.geometry(kv_cache),
        num_warps=1,
    )
