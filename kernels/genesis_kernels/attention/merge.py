"""The kernel that merges the splits of `programs.attend_split`."""

import triton
import triton.language as tl

from genesis_kernels.attention.softmax import MIN_SCORE

# A short context has no more splits than this, whatever the tile, and gets a quicker way through.
FEW_SPLITS = tl.constexpr(8)


@triton.jit
def _merge_row(
    partials: tl.tuple,
    p_row: tl.tensor,
    D: tl.constexpr,
    TILE_SPLITS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    p_partial_out, p_lse, i_row, rows_per_split, num_splits = partials
    o_column = tl.program_id(2) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    largest = tl.full([], MIN_SCORE, tl.float32)
    weight_sum = 0.0
    b_out = tl.zeros([TILE_COLUMNS], tl.float32)
    for first_split in range(0, num_splits, TILE_SPLITS):
        o_split = first_split + tl.arange(0, TILE_SPLITS)
        m_split = o_split < num_splits
        o_partial = i_row + o_split * rows_per_split
        b_lse = tl.load(p_lse + o_partial, m_split, -float("inf"))
        p_partials = p_partial_out + o_partial.to(tl.int64)[:, None] * D + o_column[None, :]
        b_partial = tl.load(p_partials, m_split[:, None] & (o_column < D)[None, :], 0)
        new_largest = tl.maximum(largest, tl.max(b_lse, 0))
        factor = tl.exp2(largest - new_largest)
        b_weight = tl.exp2(b_lse - new_largest)
        b_out = b_out * factor + tl.sum(b_weight[:, None] * b_partial, 0)
        weight_sum = weight_sum * factor + tl.sum(b_weight, 0)
        largest = new_largest
    tl.store(p_row + o_column, b_out / tl.maximum(weight_sum, 1e-30), o_column < D)


@triton.jit(
    do_not_specialize=["num_reqs", "max_query_len"],
    do_not_specialize_on_alignment=["p_query_start_loc"],
)
def merge_splits(
    p_partial_out: tl.tensor,
    p_lse: tl.tensor,
    p_token_splits: tl.tensor,
    p_query_start_loc: tl.tensor,
    p_out: tl.tensor,
    p_tile_counts: tl.tensor,
    p_host_tile_counts: tl.tensor,
    num_reqs: tl.tensor,
    max_query_len: tl.tensor,
    out_stride: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    D: tl.constexpr,
    TILE_SPLITS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Merges one row's splits, weighted by their share of the softmax. Padding rows become zero."""
    i_token = tl.program_id(0)
    i_head = tl.program_id(1)
    if p_tile_counts is not None:  # noqa: SIM102
        if i_token + i_head + tl.program_id(2) == 0:
            tl.store(p_host_tile_counts + tl.arange(0, 2), tl.load(p_tile_counts + tl.arange(0, 2)))
    i_first_group = tl.load(p_token_splits + 2 * i_token)
    num_splits = tl.load(p_token_splits + 2 * i_token + 1)
    num_splits = tl.where(i_token < tl.load(p_query_start_loc + num_reqs), num_splits, 0)
    if num_splits == 1:
        return

    i_row = (i_first_group + i_head // GROUP_SIZE * max_query_len) * GROUP_SIZE
    i_row += i_head % GROUP_SIZE
    partials = p_partial_out, p_lse, i_row, tl.num_programs(1) * max_query_len, num_splits
    p_row = p_out + i_token.to(tl.int64) * out_stride + i_head * D
    if TILE_SPLITS > FEW_SPLITS and num_splits <= FEW_SPLITS:
        _merge_row(partials, p_row, D, FEW_SPLITS, TILE_COLUMNS)
    else:
        _merge_row(partials, p_row, D, TILE_SPLITS, TILE_COLUMNS)
