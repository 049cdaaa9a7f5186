"""Turns activations and INT4 weights into INT8 operands whose product is nearly the same.

Activations are multiplied by a factor per channel, and weights are divided by it. Both are then
rotated in blocks, which spreads an outlier over its block, and rounded with one scale per row.
A block is four parts: tensor cores rotate each part, and sums and differences mix the four.
"""

import triton
import triton.language as tl

from genesis_kernels.int8.marlin import (
    TILE_OUTPUTS,
    grouped_position,
    input_order,
    load_codes,
    load_zeros,
    single_position,
)

# No group of weights is shorter. With 64 the kernels spill, and give tensor cores twice the work.
PART = tl.constexpr(32)
BLOCK = tl.constexpr(4 * PART.value)
MAX_CODE = tl.constexpr(127)
# The rotation's entries are 1 and -1, so rotating both operands multiplies a product by BLOCK.
# The weights take this much of the correction, and the activations' scales the rest. It must not
# be 1: Triton would fold the rounding into the dot, whose sums are truncated.
WEIGHT_SHRINK = tl.constexpr(1 / 8)


@triton.jit
def _load_hadamard(p_hadamard: tl.tensor, i_input: tl.tensor) -> tl.tensor:
    return tl.load(p_hadamard + i_input[:, None] * PART + tl.arange(0, PART)[None, :])


@triton.jit
def _mix(parts: tl.tuple) -> tl.tuple:
    """Returns the four parts times the Hadamard matrix of size four."""
    first_sum, first_difference = parts[0] + parts[1], parts[0] - parts[1]
    last_sum, last_difference = parts[2] + parts[3], parts[2] - parts[3]
    return (
        first_sum + last_sum,
        first_difference + last_difference,
        first_sum - last_sum,
        first_difference - last_difference,
    )


@triton.jit
def _pack(parts: tl.tuple, multiplier: tl.tensor) -> tl.tensor:
    """Rounds the four parts times a multiplier to int8, and returns them as a word's bytes."""
    b_words = tl.zeros(parts[0].shape, tl.int32)
    for part in tl.static_range(4):
        # Adding 1.5 * 2**23 leaves the nearest integer in the low byte, faster than `cvt` does.
        b_bits = (parts[part] * multiplier + 12582912.0).to(tl.int32, bitcast=True)
        b_words |= (b_bits & 255) << (8 * part)
    return b_words


@triton.jit
def _magnitudes(parts: tl.tuple) -> tl.tensor:
    b_first = tl.maximum(tl.abs(parts[0]), tl.abs(parts[1]))
    return tl.maximum(b_first, tl.maximum(tl.abs(parts[2]), tl.abs(parts[3])))


@triton.jit
def _rotate_chunk(
    p_row: tl.tensor,
    p_factors: tl.tensor,
    b_hadamard: tl.tensor,
    i_block: tl.tensor,
    num_inputs: tl.tensor,
) -> tl.tuple:
    parts = ()  # type: tl.tuple
    for part in tl.static_range(4):
        i_input = i_block[:, None] * BLOCK + part * PART + tl.arange(0, PART)[None, :]
        b_x = tl.load(p_row + i_input, i_input < num_inputs, 0)
        b_factors = tl.load(p_factors + i_input, i_input < num_inputs, 0)
        parts += (tl.dot(b_x * b_factors, b_hadamard),)
    return _mix(parts)


@triton.jit
def _store_chunk(
    p_words: tl.tensor, i_block: tl.tensor, num_words: tl.tensor, parts: tl.tuple, peak: tl.tensor
) -> None:
    i_word = i_block[:, None] * PART + tl.arange(0, PART)[None, :]
    tl.store(p_words + i_word, _pack(parts, MAX_CODE / peak), i_word < num_words)


@triton.jit
def quantise_kernel(
    p_x: tl.tensor,
    p_factors: tl.tensor,
    p_hadamard: tl.tensor,
    p_codes: tl.tensor,
    p_scales: tl.tensor,
    x_stride: tl.tensor,
    num_inputs: tl.tensor,
    words_per_row: tl.tensor,
    CHUNK_BLOCKS: tl.constexpr,
    IS_ONE_CHUNK: tl.constexpr,
) -> None:
    """A program takes a row. One of several chunks is rotated twice, first to find its peak."""
    row = tl.program_id(0).to(tl.int64)
    p_row = p_x + row * x_stride
    p_words = p_codes.to(tl.pointer_type(tl.int32)) + row * words_per_row
    b_hadamard = _load_hadamard(p_hadamard, tl.arange(0, PART))
    i_block = tl.arange(0, CHUNK_BLOCKS)
    # Above 0, for a row of zeros.
    b_peaks = tl.full((CHUNK_BLOCKS, PART), 1e-30, tl.float32)
    if IS_ONE_CHUNK:
        parts = _rotate_chunk(p_row, p_factors, b_hadamard, i_block, num_inputs)
        peak = tl.max(tl.maximum(b_peaks, _magnitudes(parts)))
        _store_chunk(p_words, i_block, words_per_row, parts, peak)
    else:
        for first in range(0, words_per_row // PART, CHUNK_BLOCKS):
            parts = _rotate_chunk(p_row, p_factors, b_hadamard, first + i_block, num_inputs)
            b_peaks = tl.maximum(b_peaks, _magnitudes(parts))
        peak = tl.max(b_peaks)
        for first in range(0, words_per_row // PART, CHUNK_BLOCKS):
            parts = _rotate_chunk(p_row, p_factors, b_hadamard, first + i_block, num_inputs)
            _store_chunk(p_words, first + i_block, words_per_row, parts, peak)
    tl.store(p_scales + row, peak / (MAX_CODE * BLOCK * WEIGHT_SHRINK))


@triton.jit(do_not_specialize=["first_expert"])
def widen_kernel(
    p_codes: tl.tensor,
    p_scales: tl.tensor,
    p_zero_points: tl.tensor | None,
    p_inverse_factors: tl.tensor,
    p_hadamard: tl.tensor,
    p_output_scales: tl.tensor,
    p_out: tl.tensor,
    num_outputs: tl.tensor,
    num_inputs: tl.tensor,
    first_expert: tl.tensor,
    first_output: tl.tensor,
    gap: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    FINDS_PEAKS: tl.constexpr,
) -> None:
    """Writes one block of 64 outputs to a slab [experts, outputs, padded inputs].

    The slab skips `gap` outputs at its middle. GROUP_SIZE is 0 for a matrix of one group.
    With FINDS_PEAKS, `p_out` instead gets the largest magnitude of each output, before rounding.
    """
    block, tile, slab_expert = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    num_blocks, num_tiles = tl.num_programs(0), tl.num_programs(1)
    tile_start = first_output + tile * TILE_OUTPUTS + tl.where(2 * tile < num_tiles, 0, gap)
    tile_start = tl.multiple_of(tile_start, TILE_OUTPUTS)
    i_output = tile_start + tl.arange(0, TILE_OUTPUTS)
    i_scale = grouped_position(i_output) if GROUP_SIZE else single_position(i_output)
    i_column = tl.arange(0, PART)[None, :]
    expert = (first_expert + slab_expert).to(tl.int64)
    p_codes += expert * num_inputs * (num_outputs // 8) + 2 * tile_start
    b_inverse_scales = 1 / tl.load(p_output_scales + expert * num_outputs + i_output)

    parts = ()  # type: tl.tuple
    for part in tl.static_range(4):
        start = block * BLOCK + part * PART
        b_inverse_factors = tl.load(p_inverse_factors + start + i_column)
        # Past the last input, the last part is read again and multiplied by 0.
        start = tl.minimum(start, num_inputs - PART)
        group = (expert * num_inputs + start) // GROUP_SIZE if GROUP_SIZE else expert
        b_scales = tl.load(p_scales + group * num_outputs + i_scale).to(tl.float32)
        b_scales = (b_scales * b_inverse_scales).to(tl.float16)
        b_zeros = load_zeros(p_zero_points, group, num_outputs, i_output)
        b_codes = load_codes(p_codes, start, num_outputs, PART)
        parts += ((b_codes - b_zeros[:, None]) * b_scales[:, None] * b_inverse_factors,)

    b_hadamard = _load_hadamard(p_hadamard, input_order(PART))
    rotated = [tl.dot(b_mixed, b_hadamard) for b_mixed in _mix(parts)]
    if FINDS_PEAKS:
        b_peaks = tl.max(_magnitudes(rotated), 1) * WEIGHT_SHRINK
        tl.atomic_max(p_out + expert * num_outputs + i_output, b_peaks)
    else:
        i_slab_row = (slab_expert * num_tiles + tile) * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)
        i_word = (i_slab_row[:, None] * num_blocks + block) * PART + i_column
        tl.store(p_out.to(tl.pointer_type(tl.int32)) + i_word, _pack(rotated, WEIGHT_SHRINK))
