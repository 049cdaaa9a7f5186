"""Continued prefill: attends over a cached prefix one window at a time, merged by log-sum-exp."""

import math
from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl

from genesis_kernels.turboquant.expand import expand
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_kernels.turboquant.rotation import rotate

# Attention without a mask, of (query, keys, values) into `out`; each is
# [num_tokens, heads, head_size]. It returns the natural log-sum-exp, [num_heads, num_tokens].
AttentionFn = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@triton.jit(
    do_not_specialize=["num_tokens", "old_lse_stride"], do_not_specialize_on_alignment=["p_old_lse"]
)
def _merge(
    p_old: tl.tensor,
    p_old_lse: tl.tensor,
    p_window: tl.tensor,
    p_window_lse: tl.tensor,
    p_new: tl.tensor,
    p_new_lse: tl.tensor,
    num_tokens: tl.tensor,
    old_lse_stride: tl.tensor,
    NUM_HEADS: tl.constexpr,
    D: tl.constexpr,
    TILE_ROWS: tl.constexpr,
) -> None:
    """Merges a window's attention output into the running one, weighted by log-sum-exp."""
    o_row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    i_head = tl.program_id(1)
    o_column = tl.arange(0, triton.next_power_of_2(D))[None, :]
    b_old_lse = tl.load(p_old_lse + i_head * old_lse_stride + o_row, o_row < num_tokens, 0)
    b_window_lse = tl.load(p_window_lse + i_head * num_tokens + o_row, o_row < num_tokens, 0)
    b_gap = b_old_lse - b_window_lse
    b_new_lse = tl.maximum(b_old_lse, b_window_lse) + tl.log(1 + tl.exp(-tl.abs(b_gap)))
    tl.store(p_new_lse + i_head * num_tokens + o_row, b_new_lse, o_row < num_tokens)

    o_out = (o_row[:, None] * NUM_HEADS + i_head) * D + o_column
    m_out = (o_row < num_tokens)[:, None] & (o_column < D)
    b_old = tl.load(p_old + o_out, m_out, 0) * tl.exp(b_old_lse - b_new_lse)[:, None]
    b_window = tl.load(p_window + o_out, m_out, 0) * tl.exp(b_window_lse - b_new_lse)[:, None]
    tl.store(p_new + o_out, b_old + b_window, m_out)


def scratch_shapes(
    num_tokens: int, num_heads: int, num_kv_heads: int, head_size: int, window_tokens: int
) -> list[tuple[int, ...]]:
    """Returns the shapes of `add_prefix`'s buffers for a window's output, keys and values.

    The buffers have the query's dtype. None of them depends on the context length.
    """
    kv_elements = num_kv_heads * window_tokens * head_size
    out_elements = max(num_tokens * num_heads * head_size, kv_elements)
    return [(out_elements,), (kv_elements,), (kv_elements,)]


def _view_start(buffer: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Returns the first elements of a flat buffer, viewed in the given shape."""
    return buffer[: math.prod(shape)].view(*shape)


def _rotate_keys_back(rotated_keys: torch.Tensor, keys: torch.Tensor) -> None:
    num_kv_heads, num_tokens, head_size = keys.shape
    num_rows = num_kv_heads * num_tokens
    rotate[triton.cdiv(num_rows, 128), head_size // 32](
        p_input=rotated_keys,
        p_rotated=keys,
        num_rows=num_rows,
        input_stride=head_size,
        NUM_HEADS=1,
        D=head_size,
        TILE_ROWS=128,
        TILE_COLUMNS=32,
        num_warps=8,
    )


def add_prefix(
    query: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor,
    kv_cache: torch.Tensor,
    block_ids: torch.Tensor,
    prefix_len: int,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
    attend: AttentionFn,
    scratch: Sequence[torch.Tensor],
) -> None:
    """Extends `out`, one request's attention over its new tokens, to its whole context.

    query, out: [num_tokens, num_heads, head_size]
    lse: [num_heads, num_tokens], the log-sum-exp that came with `out`
    block_ids: the request's row of the block table
    prefix_len: the number of cached tokens before the new ones
    scratch: buffers of `scratch_shapes`, whose size sets the window
    """
    num_tokens, num_heads, head_size = query.shape
    _, block_size, num_kv_heads, _ = kv_cache.shape
    out_buffer, key_buffer, value_buffer = scratch
    window_tokens = len(key_buffer) // (num_kv_heads * head_size * block_size) * block_size
    assert window_tokens and out.is_contiguous() and out.shape == query.shape
    assert lse.shape == (num_heads, num_tokens) and lse[0].is_contiguous()
    window_out = _view_start(out_buffer, query.shape)
    running_out = out
    # Between windows the sum is float16, in the same bytes: bfloat16 would round 8 times as much.
    precise_out = out.view(torch.float16) if out.dtype == torch.bfloat16 else out

    for start in range(0, prefix_len, window_tokens):
        kv_shape = num_kv_heads, min(window_tokens, prefix_len - start), head_size
        keys = _view_start(key_buffer, kv_shape)
        values = _view_start(value_buffer, kv_shape)
        window_ids = block_ids[start // block_size :]
        if layout.coded_keys:
            # The output's buffer is idle until the attention.
            rotated_keys = _view_start(out_buffer.view(torch.float16), kv_shape)
            expand(kv_cache, window_ids, rotated_keys, values, layout=layout, centroids=centroids)
            _rotate_keys_back(rotated_keys, keys)
        else:
            expand(kv_cache, window_ids, keys, values, layout=layout, centroids=centroids)
        window_lse = attend(query, keys.transpose(0, 1), values.transpose(0, 1), window_out)
        window_lse = window_lse.contiguous()

        is_last_window = start + window_tokens >= prefix_len
        merged_out = out if is_last_window else precise_out
        merged_lse = torch.empty_like(window_lse)
        _merge[triton.cdiv(num_tokens, 16), num_heads](
            p_old=running_out,
            p_old_lse=lse,
            p_window=window_out,
            p_window_lse=window_lse,
            p_new=merged_out,
            p_new_lse=merged_lse,
            num_tokens=num_tokens,
            old_lse_stride=lse.stride(0),
            NUM_HEADS=num_heads,
            D=head_size,
            TILE_ROWS=16,
        )
        running_out = merged_out
        lse = merged_lse
