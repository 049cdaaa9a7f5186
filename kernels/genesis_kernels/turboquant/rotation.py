"""The Hadamard rotation of coded keys, as a product on the tensor cores."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["num_rows"])
def rotate(
    p_input: tl.tensor,
    p_rotated: tl.tensor,
    num_rows: tl.tensor,
    input_stride: tl.tensor,
    NUM_HEADS: tl.constexpr,
    D: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Applies the Hadamard rotation of coded keys to each row.

    The rotation is its own inverse, so this both rotates a query and rotates keys back.
    """
    o_row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    o_in = tl.arange(0, D)
    o_out = tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    m_row = (o_row < num_rows)[:, None]
    p_rows = p_input + o_row // NUM_HEADS * input_stride + o_row % NUM_HEADS * D
    b_input = tl.load(p_rows[:, None] + o_in[None, :], m_row, 0).to(tl.float16)
    # Entry (i, j) of the Hadamard matrix is negative when i & j has an odd number of bits set.
    b_bits = o_in[:, None] & o_out[None, :]
    b_odd = (0x6996 >> ((b_bits ^ (b_bits >> 4) ^ (b_bits >> 8)) & 15)) & 1
    b_rotated = tl.dot(b_input, (1 - 2 * b_odd).to(tl.float16)) * D**-0.5
    tl.store(p_rotated + o_row[:, None] * D + o_out[None, :], b_rotated, m_row)
