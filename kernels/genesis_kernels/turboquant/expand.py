"""Dequantises a request's cached keys and values, for continued prefill to attend over."""

import torch
import triton
import triton.language as tl

from genesis_kernels.attention import turboquant_tiles
from genesis_kernels.turboquant.layout import SlotLayout

TOKENS_PER_PROGRAM = 64


@triton.jit(do_not_specialize=["num_tokens"], do_not_specialize_on_alignment=["p_block_table"])
def _expand_tile(
    p_kv_cache: tl.tensor,
    p_block_table: tl.tensor,
    p_centroids: tl.tensor,
    p_keys: tl.tensor,
    p_values: tl.tensor,
    num_tokens: tl.tensor,
    head_stride: tl.tensor,
    CACHE: tl.constexpr,
    TILE_TOKENS: tl.constexpr,
) -> None:
    PADDED_D: tl.constexpr = triton.next_power_of_2(CACHE.D)
    tile_start = tl.program_id(0) * TILE_TOKENS
    i_head = tl.program_id(1)
    p_head = p_kv_cache.to(tl.pointer_type(tl.uint32)) + i_head * CACHE.HEAD_STRIDE
    tile = p_head, p_block_table, tile_start, num_tokens
    o_token = tile_start + tl.arange(0, TILE_TOKENS)
    o_column = tl.arange(0, PADDED_D)
    o_out = i_head.to(tl.int64) * head_stride + o_token[:, None] * CACHE.D + o_column[None, :]
    m_out = (o_token < num_tokens)[:, None] & (o_column < CACHE.D)[None, :]

    scale_words = turboquant_tiles.load_scale_words(tile, CACHE, TILE_TOKENS, K_WIDTH=4)
    b_factor, b_scale, b_midpoint = turboquant_tiles.token_scales(scale_words, CACHE, K_WIDTH=4)
    key_words = turboquant_tiles.load_key_words(tile, CACHE, TILE_TOKENS, K_WIDTH=4)
    b_keys = turboquant_tiles.keys(
        key_words, turboquant_tiles.load_codebook(p_centroids, CACHE), CACHE
    )
    tl.store(p_keys + o_out, b_keys * b_factor[:, None], m_out)
    value_words = turboquant_tiles.load_value_words(tile, CACHE, TILE_TOKENS)
    b_codes = turboquant_tiles.to_columns(
        turboquant_tiles.value_codes(value_words, CACHE, TILE_TOKENS)
    )
    tl.store(p_values + o_out, b_midpoint[:, None] + b_codes * b_scale[:, None], m_out)


def expand(
    kv_cache: torch.Tensor,
    block_ids: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
) -> None:
    """Fills `keys` and `values` with the first tokens of a request. Coded keys stay rotated.

    block_ids: the request's row of the block table
    keys, values: [num_kv_heads, num_tokens, head_size]
    """
    num_kv_heads, num_tokens, head_size = keys.shape
    assert (num_kv_heads, head_size) == (kv_cache.shape[2], layout.head_size)
    assert (values.shape, values.stride()) == (keys.shape, keys.stride())
    assert keys[0].is_contiguous() and block_ids.is_contiguous()
    assert num_tokens <= len(block_ids) * kv_cache.shape[1]
    _expand_tile[triton.cdiv(num_tokens, TOKENS_PER_PROGRAM), num_kv_heads](
        p_kv_cache=kv_cache,
        p_block_table=block_ids,
        p_centroids=centroids,
        p_keys=keys,
        p_values=values,
        num_tokens=num_tokens,
        head_stride=keys.stride(0),
        CACHE=layout.geometry(kv_cache),
        TILE_TOKENS=TOKENS_PER_PROGRAM,
        num_warps=8,
        # Left to itself, the assembler spills to stay within 64.
        maxnreg=128,
    )
