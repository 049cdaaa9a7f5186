"""The order in which a tensor core holds the operands of a product.

Triton lays a load out over threads in index order. So a loader runs over a flat index whose low
bits are the lane and the warp that the tensor core wants the data in; all that follows only
renames registers, and nothing unpacked passes through shared memory. With another tile or number
of warps the result is the same, and Triton moves the data.

A run is the neighbouring elements that one thread loads. `K_WIDTH` is Triton's `kWidth`: how many
neighbours on a product's summed axis one thread holds.
"""

import triton
import triton.language as tl


@triton.jit
def load_runs(p_runs: tl.tensor, WORDS: tl.constexpr) -> tl.tensor:
    """Returns so many words from each pointer, along a new last axis."""
    return tl.load(p_runs[:, None] + tl.arange(0, WORDS)[None, :])


@triton.jit
def to_operand_order(b_tile: tl.tensor, RUN: tl.constexpr, K_WIDTH: tl.constexpr) -> tl.tensor:
    """Reorders the last axis from runs of RUN a thread to the tensor core's runs of K_WIDTH.

    A product does not care in which order it sums, if both operands have the same one.
    """
    if RUN > K_WIDTH:
        b_runs = tl.reshape(
            b_tile, [b_tile.shape[0], b_tile.shape[1] // (4 * RUN), 4, RUN // K_WIDTH, K_WIDTH]
        )
        b_tile = tl.reshape(tl.permute(b_runs, 0, 1, 3, 2, 4), b_tile.shape)
    return b_tile


@triton.jit
def token_offsets(o_row: tl.tensor, K_WIDTH: tl.constexpr) -> tl.tensor:
    """Returns the token in each row of a tile: the operand order of the values' runs of four."""
    if K_WIDTH == 2:
        o_row = (o_row & ~14) | ((o_row & 6) << 1) | ((o_row & 8) >> 2)
    return o_row
