"""Multiplies INT8 activations by a slab of INT8 weights, and scales the result."""

import triton
import triton.language as tl

from genesis_kernels.int8.marlin import single_position

# Programs that run together cover a band of this many tiles of rows, and share weights in L2.
BAND_TILES = tl.constexpr(64)


@triton.jit
def _multiply(
    p_rows: tl.tensor, p_columns: tl.tensor, padded_inputs: tl.tensor, TILE_INPUTS: tl.constexpr
) -> tl.tensor:
    i_input = tl.arange(0, TILE_INPUTS)[None, :]
    p_x = p_rows[:, None] + i_input
    p_weights = p_columns[:, None] + i_input
    b_sums = tl.zeros((p_rows.shape[0], p_columns.shape[0]), tl.int32)
    for _ in range(padded_inputs // TILE_INPUTS):
        # Keep the transposition here. Without it, Triton 3.8 prefetches the operands on SM 8.x
        # with a register for each byte, and spills.
        b_sums = tl.dot(tl.load(p_x), tl.load(p_weights).T, b_sums, out_dtype=tl.int32)
        p_x += TILE_INPUTS
        p_weights += TILE_INPUTS
    return b_sums.to(tl.float32)


@triton.jit(do_not_specialize=["num_rows"])
def linear_kernel(
    p_x: tl.tensor,
    p_x_scales: tl.tensor,
    p_slab: tl.tensor,
    p_output_scales: tl.tensor,
    p_bias: tl.tensor | None,
    p_out: tl.tensor,
    num_rows: tl.tensor,
    padded_inputs: tl.tensor,
    out_stride: tl.tensor,
    first_output: tl.tensor,
    num_columns: tl.tensor,
    IS_GATED: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_OUTPUTS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
) -> None:
    """Writes `num_columns` of the result, from `first_output` on.

    With IS_GATED, the slab holds as many gates and then their ups, and a column is silu(gate) * up.
    """
    TILE_COLUMNS: tl.constexpr = TILE_OUTPUTS // 2 if IS_GATED else TILE_OUTPUTS
    band_programs = BAND_TILES * tl.cdiv(num_columns, TILE_COLUMNS)
    band_start = tl.program_id(0) // band_programs * BAND_TILES
    band_tiles = tl.minimum(tl.cdiv(num_rows, TILE_ROWS) - band_start, BAND_TILES)
    place = tl.program_id(0) % band_programs
    i_row = (band_start + place % band_tiles) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    first_column = place // band_tiles * TILE_COLUMNS

    # Past an edge, loads repeat the last row or column, which spares the loop its masks.
    i_read_row = tl.minimum(i_row, num_rows - 1)
    i_lane = tl.arange(0, TILE_OUTPUTS)
    if IS_GATED:
        # A gate and its up are neighbours in the tile, and so land in one thread.
        i_read_column = tl.minimum(first_column + i_lane // 2, num_columns - 1)
        i_slab_row = i_read_column + i_lane % 2 * num_columns
        i_output = first_output + i_read_column + i_lane % 2 * out_stride
    else:
        i_slab_row = tl.minimum(first_column + i_lane, num_columns - 1)
        i_output = first_output + i_slab_row
    p_rows = p_x + i_read_row.to(tl.int64) * padded_inputs
    b_out = _multiply(p_rows, p_slab + i_slab_row * padded_inputs, padded_inputs, TILE_INPUTS)

    b_out *= tl.load(p_x_scales + i_read_row)[:, None]
    b_out *= tl.load(p_output_scales + i_output)[None, :]
    if p_bias is not None:
        b_out += tl.load(p_bias + single_position(i_output)).to(tl.float32)[None, :]
    if IS_GATED:
        b_gate, b_up = b_out.reshape(TILE_ROWS, TILE_COLUMNS, 2).split()
        b_out = b_gate * tl.sigmoid(b_gate) * b_up
    i_column = first_column + tl.arange(0, TILE_COLUMNS)
    b_mask = (i_row < num_rows)[:, None] & (i_column < num_columns)[None, :]
    p_out += first_output + i_row.to(tl.int64)[:, None] * out_stride + i_column[None, :]
    tl.store(p_out, b_out, b_mask)


@triton.jit(do_not_specialize=["num_pairs", "top_k", "first_expert", "slab_experts"])
def experts_kernel(
    p_x: tl.tensor,
    p_x_scales: tl.tensor,
    p_slab: tl.tensor,
    p_output_scales: tl.tensor,
    p_sorted_pairs: tl.tensor,
    p_tile_experts: tl.tensor,
    p_num_sorted: tl.tensor,
    p_pair_weights: tl.tensor | None,
    p_out: tl.tensor,
    num_pairs: tl.tensor,
    top_k: tl.tensor,
    padded_inputs: tl.tensor,
    num_outputs: tl.tensor,
    first_expert: tl.tensor,
    slab_experts: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_OUTPUTS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
) -> None:
    """A tile of rows holds (token, expert) pairs of one expert, which may be in another slab."""
    tile = tl.program_id(1)
    if tile * TILE_ROWS >= tl.load(p_num_sorted):
        return
    expert = tl.load(p_tile_experts + tile)
    if expert < first_expert or expert >= first_expert + slab_experts:
        return
    i_pair = tl.load(p_sorted_pairs + tile * TILE_ROWS + tl.arange(0, TILE_ROWS))
    i_column = tl.program_id(0) * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)

    i_read_pair = tl.minimum(i_pair, num_pairs - 1)
    i_output = tl.minimum(i_column, num_outputs - 1)
    i_row = i_read_pair // top_k
    p_rows = p_x + i_row.to(tl.int64) * padded_inputs
    p_columns = p_slab + ((expert - first_expert) * num_outputs + i_output) * padded_inputs
    b_out = _multiply(p_rows, p_columns, padded_inputs, TILE_INPUTS)

    b_row_scales = tl.load(p_x_scales + i_row)
    if p_pair_weights is not None:
        b_row_scales *= tl.load(p_pair_weights + i_read_pair)
    b_out *= b_row_scales[:, None]
    b_out *= tl.load(p_output_scales + expert * num_outputs + i_output)[None, :]
    b_mask = (i_pair < num_pairs)[:, None] & (i_column < num_outputs)[None, :]
    p_out += i_read_pair.to(tl.int64)[:, None] * num_outputs + i_column[None, :]
    tl.store(p_out, b_out, b_mask)
