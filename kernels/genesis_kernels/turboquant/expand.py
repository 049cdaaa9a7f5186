"""Unpacks a request's blocks for continued prefill to attend over.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data. `G` is a `layout.Geometry`.
"""

import torch
import triton
import triton.language as tl

from genesis_kernels.turboquant import unpack
from genesis_kernels.turboquant.layout import SlotLayout

TILE_TOKENS = 64


@triton.jit(do_not_specialize=["length"], do_not_specialize_on_alignment=["p_pages"])
def _expand_tile(
    p_cache: tl.tensor,
    p_pages: tl.tensor,
    p_centroids: tl.tensor,
    p_keys: tl.tensor,
    p_values: tl.tensor,
    length: tl.tensor,
    head_stride: tl.tensor,
    G: tl.constexpr,
    TOKENS: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = triton.next_power_of_2(G.D)
    first, i_head = tl.program_id(0) * TOKENS, tl.program_id(1)
    tile = p_cache.to(tl.pointer_type(tl.uint32)) + i_head * G.BLOCK, p_pages, first, length
    i_token, i_column = first + tl.arange(0, TOKENS), tl.arange(0, WIDTH)
    i_out = i_head.to(tl.int64) * head_stride + i_token[:, None] * G.D + i_column[None, :]
    b_real = (i_token < length)[:, None] & (i_column < G.D)[None, :]

    b_factor, b_scale, b_middle = unpack.token_constants(tile, G, TOKENS, 4)
    b_keys = unpack.keys(tile, unpack.load_codebook(p_centroids, G), G, TOKENS, 4)
    tl.store(p_keys + i_out, b_keys * b_factor[:, None], b_real)
    # Undoes the order of `value_columns`.
    b_codes = tl.reshape(unpack.values(tile, G, TOKENS), [4, WIDTH // 64, 2, 8, TOKENS])
    b_codes = tl.reshape(tl.permute(b_codes, 4, 1, 3, 0, 2), [TOKENS, WIDTH])
    tl.store(p_values + i_out, b_middle[:, None] + b_codes * b_scale[:, None], b_real)


def expand(
    cache: torch.Tensor,
    pages: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
) -> None:
    """Fills keys and values [kv_heads, length, head_size]. Coded keys stay rotated.

    pages: the request's row of the page table
    """
    kv_heads, length, size = keys.shape
    assert (kv_heads, size) == (cache.shape[2], layout.head_size) and pages.is_contiguous()
    assert (values.shape, values.stride()) == (keys.shape, keys.stride())
    assert keys[0].is_contiguous() and length <= len(pages) * cache.shape[1]
    _expand_tile[triton.cdiv(length, TILE_TOKENS), kv_heads](
        *(cache, pages, centroids, keys, values, length, keys.stride(0)),
        G=layout.geometry(cache),
        TOKENS=TILE_TOKENS,
        num_warps=8,
        # Left to itself, the assembler spills to stay within 64.
        maxnreg=128,
    )
