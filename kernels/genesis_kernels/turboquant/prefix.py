"""Continued prefill: attends over a cached prefix one window at a time, merged by log-sum-exp."""

import math
from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl

from genesis_kernels.turboquant import programs
from genesis_kernels.turboquant.expand import expand
from genesis_kernels.turboquant.layout import SlotLayout

# Attention without a mask, of (query, keys, values) into `out`; all are [tokens, heads, size].
# It returns the natural log of each row's total weight, [heads, tokens].
Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@triton.jit(do_not_specialize=["rows", "log_stride"], do_not_specialize_on_alignment=["p_log"])
def _merge(
    p_old: tl.tensor,
    p_log: tl.tensor,
    p_part: tl.tensor,
    p_part_log: tl.tensor,
    p_new: tl.tensor,
    p_new_log: tl.tensor,
    rows: tl.tensor,
    log_stride: tl.tensor,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    i_row, i_head = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    i_column = tl.arange(0, triton.next_power_of_2(D))[None, :]
    b_old_log = tl.load(p_log + i_head * log_stride + i_row, i_row < rows, 0)
    b_part_log = tl.load(p_part_log + i_head * rows + i_row, i_row < rows, 0)
    b_gap = b_old_log - b_part_log
    b_new_log = tl.maximum(b_old_log, b_part_log) + tl.log(1 + tl.exp(-tl.abs(b_gap)))
    tl.store(p_new_log + i_head * rows + i_row, b_new_log, i_row < rows)

    i_out = (i_row[:, None] * HEADS + i_head) * D + i_column
    b_real = (i_row < rows)[:, None] & (i_column < D)
    b_old = tl.load(p_old + i_out, b_real, 0) * tl.exp(b_old_log - b_new_log)[:, None]
    b_part = tl.load(p_part + i_out, b_real, 0) * tl.exp(b_part_log - b_new_log)[:, None]
    tl.store(p_new + i_out, b_old + b_part, b_real)


def scratch_shapes(
    rows: int, heads: int, kv_heads: int, head_size: int, window: int
) -> list[tuple[int, ...]]:
    """Of `add_prefix`'s scratch, which has the query's type. None depends on the context."""
    unpacked = (kv_heads * window * head_size,)
    return [(max(rows * heads * head_size, *unpacked),), unpacked, unpacked]


def _front(buffer: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return buffer[: math.prod(shape)].view(*shape)


def add_prefix(
    query: torch.Tensor,
    out: torch.Tensor,
    log_weight: torch.Tensor,
    cache: torch.Tensor,
    pages: torch.Tensor,
    cached: int,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
    attend: Attend,
    scratch: Sequence[torch.Tensor],
) -> None:
    """Turns one request's attention over its own rows into that over its whole context.

    query, out: [rows, heads, head_size]
    log_weight: [heads, rows], as an `Attend` gave it with `out`
    pages: the request's row of the page table
    cached: how many tokens came before these rows
    """
    (rows, heads, size), (_, page_size, kv_heads, _) = query.shape, cache.shape
    window = len(scratch[1]) // (kv_heads * size * page_size) * page_size
    assert window and out.is_contiguous() and out.shape == query.shape
    assert log_weight.shape == (heads, rows) and log_weight[0].is_contiguous()
    part, total = _front(scratch[0], query.shape), out
    # Between windows the sum is float16, in the same bytes: bfloat16 would round 8 times as much.
    finer = out.view(torch.float16) if out.dtype == torch.bfloat16 else out

    for first in range(0, cached, window):
        shape = kv_heads, min(window, cached - first), size
        keys, values = _front(scratch[1], shape), _front(scratch[2], shape)
        # The part's buffer is idle until the attention.
        stored = _front(scratch[0].view(torch.float16), shape) if layout.coded_keys else keys
        own_pages = pages[first // page_size :]
        expand(cache, own_pages, stored, values, layout=layout, centroids=centroids)
        if layout.coded_keys:
            count = kv_heads * shape[1]
            programs.rotate[triton.cdiv(count, 128), size // 32](
                stored, keys, count, size, HEADS=1, D=size, ROWS=128, COLUMNS=32, num_warps=8
            )
        part_log = attend(query, keys.transpose(0, 1), values.transpose(0, 1), part).contiguous()
        merged, merged_log = out if first + window >= cached else finer, torch.empty_like(part_log)
        _merge[triton.cdiv(rows, 16), heads](
            *(total, log_weight, part, part_log, merged, merged_log, rows, log_weight.stride(0)),
            HEADS=heads,
            D=size,
            ROWS=16,
        )
        total, log_weight = merged, merged_log
