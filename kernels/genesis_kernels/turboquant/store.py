"""Writes `turboquant_k8v4` slots with e4m3 keys, also on cards that have no such type.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def to_e4m3(b_float: tl.tensor) -> tl.tensor:
    """Rounds to the nearest, ties to even, and saturates at 448, as the hardware does."""
    b_bits = b_float.to(tl.float32).to(tl.int32, bitcast=True)
    b_size = tl.minimum(b_bits & 0x7FFFFFFF, 0x43E00000)
    # Under 2^-6, whose exponent field is 121, the leading one moves down into the fraction.
    b_deficit = tl.minimum(tl.maximum(121 - (b_size >> 23), 0), 5)
    b_body = tl.where(b_deficit > 0, (b_size & 0x7FFFFF) | 0x800000, b_size - (120 << 23))
    b_shift = 20 + b_deficit
    b_half = (1 << (b_shift - 1)) - 1 + ((b_body >> b_shift) & 1)
    return (((b_body + b_half) >> b_shift) | ((b_bits >> 24) & 0x80)).to(tl.uint8)


@triton.jit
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
    WIDTH: tl.constexpr = triton.next_power_of_2(D)
    # Padding repeats the last element, which changes neither extreme of the values.
    i_column = tl.arange(0, WIDTH)
    i_in = i_head * D + tl.minimum(i_column, D - 1)
    b_key = tl.load(p_key + i_token * key_stride + i_in)
    tl.store(p_slot + i_column, to_e4m3(b_key), i_column < D)

    b_value = tl.load(p_value + i_token * value_stride + i_in).to(tl.float32)
    minimum = tl.min(b_value)
    scale = tl.maximum((tl.max(b_value) - minimum) / 15, 1e-8)
    b_codes = tl.minimum(((b_value - minimum) / scale + 0.5).to(tl.int32), 15)
    b_low, b_high = tl.split(tl.reshape(b_codes, [WIDTH // 2, 2]))
    i_byte = tl.arange(0, WIDTH // 2)
    tl.store(p_slot + D + i_byte, (b_low | (b_high << 4)).to(tl.uint8), i_byte < D // 2)
    p_scale = (p_slot + D + D // 2).to(tl.pointer_type(tl.float16))
    tl.store(p_scale, scale.to(tl.float16))
    tl.store(p_scale + 1, minimum.to(tl.float16))


def store_fp8(
    key: torch.Tensor, value: torch.Tensor, cache: torch.Tensor, slots: torch.Tensor
) -> None:
    """key, value: [tokens, kv_heads, head_size]; slots: [tokens], where -1 skips the token.

    cache: uint8 [pages, page_size, kv_heads, slot bytes]
    """
    tokens, heads, size = key.shape
    assert value.shape == key.shape and size % 4 == 0
    assert key[:1].is_contiguous() and value[:1].is_contiguous()
    assert len(slots) == tokens and slots.is_contiguous()
    assert cache.dtype == torch.uint8 and cache.shape[3] >= size * 3 // 2 + 4
    assert cache.stride(3) == 1 and all(stride % 2 == 0 for stride in cache.stride()[:3])
    _store_slot[tokens, heads](
        *(key, value, cache, slots, key.stride(0), value.stride(0), *cache.stride()[:3]),
        PAGE=cache.shape[1],
        D=size,
        num_warps=1,
    )
