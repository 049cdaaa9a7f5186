"""Device functions that read and write rows. A row is one query head of one query token."""

import triton
import triton.language as tl

from genesis_kernels.attention import tiles
from genesis_kernels.attention.stock_tiles import value_split


@triton.jit
def load_query(
    p_group: tl.tensor,
    o_row: tl.tensor,
    num_rows: tl.tensor,
    query_stride: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    CACHE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Returns the rows as the second operand of the first product."""
    o_column = tl.arange(0, TILE.PADDED_D)
    p_rows = p_group + (o_row // GROUP_SIZE * query_stride + o_row % GROUP_SIZE * CACHE.D)
    m_query = (o_row < num_rows)[:, None] & (o_column < CACHE.D)[None, :]
    b_query = tl.load(p_rows[:, None] + o_column[None, :], m_query, 0)
    b_query = b_query.to(tl.bfloat16 if CACHE.FORMAT == "bfloat16" else tl.float16)
    return tl.trans(tiles.to_key_order(b_query, CACHE, TILE))


@triton.jit
def store(
    p_rows: tl.tensor,
    b_out: tl.tensor,
    first_row: tl.tensor,
    num_rows: tl.tensor,
    group_stride: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    CACHE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Stores [rows, columns] from the threads that hold them, whose columns lie in runs."""
    ROWS: tl.constexpr = b_out.shape[0]
    if CACHE.FORMAT == "turboquant":
        HELD: tl.constexpr = 8
    else:
        HELD: tl.constexpr = value_split(CACHE, TILE)[2] * CACHE.PER_WORD  # type: ignore[no-redef]
    THREADS: tl.constexpr = min(8 * TILE.WARPS, TILE.PADDED_D // HELD)
    CHUNKS: tl.constexpr = TILE.PADDED_D // (THREADS * HELD)
    RUN: tl.constexpr = min(HELD, 128 // p_rows.dtype.element_ty.primitive_bitwidth)
    b_axes = tl.reshape(b_out, [ROWS // 8, 4, 2, CHUNKS, THREADS, HELD // RUN, RUN])
    b_runs = tl.reshape(tl.permute(b_axes, 0, 2, 3, 5, 4, 1, 6), [ROWS * TILE.PADDED_D // RUN, RUN])
    o_flat = tl.arange(0, b_runs.shape[0])
    o_rest = o_flat // (4 * THREADS)
    o_thread = o_rest // (HELD // RUN) % CHUNKS * THREADS + o_flat // 4 % THREADS
    o_column = o_thread * HELD + o_rest % (HELD // RUN) * RUN
    o_row_rest = o_rest // (HELD // RUN * CHUNKS)
    o_row = first_row + o_row_rest // 2 * 8 + o_flat % 4 * 2 + o_row_rest % 2
    p_runs = p_rows + (o_row // GROUP_SIZE * group_stride + o_row % GROUP_SIZE * CACHE.D + o_column)
    m_run = (o_row < num_rows) & (o_column < CACHE.D)
    tl.store(p_runs[:, None] + tl.arange(0, RUN)[None, :], b_runs, m_run[:, None])
