"""Where Marlin keeps each code, scale and zero point of an INT4 matrix.

A tile of 16 inputs by 64 outputs is 128 words, in the order in which tensor cores take it.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

TILE_INPUTS = tl.constexpr(16)
TILE_OUTPUTS = tl.constexpr(64)
# The code that stands for 0 in a matrix without zero points.
SYMMETRIC_ZERO = tl.constexpr(8)


class MarlinWeight(NamedTuple):
    """The tensors of a layer, as vLLM has packed them. Experts add a first dimension to each."""

    # [inputs / 16, 2 * outputs], int32.
    codes: torch.Tensor
    # [groups, outputs].
    scales: torch.Tensor
    # [groups, outputs / 8], int32.
    zero_points: torch.Tensor | None = None

    @property
    def num_experts(self) -> int:
        return int(self.codes.shape[:-2].numel())

    @property
    def num_outputs(self) -> int:
        return int(self.scales.shape[-1])

    @property
    def num_inputs(self) -> int:
        return int(self.codes.shape[-2] * TILE_INPUTS.value)

    @property
    def num_groups(self) -> int:
        return int(self.scales.shape[-2])


@triton.jit
def grouped_position(i_output: tl.tensor) -> tl.tensor:
    """Returns where an output's scale lies in a matrix of several groups."""
    return i_output // 64 * 64 + i_output % 8 * 8 + i_output % 64 // 8


@triton.jit
def single_position(i_output: tl.tensor) -> tl.tensor:
    """Returns where an output's bias lies, and its scale in a matrix of one group."""
    return i_output // 32 * 32 + i_output % 8 // 2 * 8 + i_output % 32 // 8 * 2 + i_output % 2


@triton.jit
def load_zeros(
    p_zero_points: tl.tensor | None, group: tl.tensor, num_outputs: tl.tensor, i_output: tl.tensor
) -> tl.tensor:
    """Returns what `load_codes` gives for a weight of 0, in each of these outputs."""
    if p_zero_points is None:
        b_zeros = tl.full(i_output.shape, SYMMETRIC_ZERO, tl.int32)
    else:
        i_word = group * (num_outputs // 8) + i_output // 64 * 8 + i_output % 8
        i_nibble = i_output % 64 // 16 + i_output % 16 // 8 * 4
        b_zeros = (tl.load(p_zero_points + i_word) >> (4 * i_nibble)) & 15
    return (1024 + b_zeros).to(tl.float16)


@triton.jit
def input_order(NUM_INPUTS: tl.constexpr) -> tl.tensor:
    """Returns the input in each column of `load_codes`. A thread's four are neighbours there."""
    i_column = tl.arange(0, NUM_INPUTS)
    return i_column // 16 * 16 + i_column % 4 // 2 * 8 + i_column % 16 // 4 * 2 + i_column % 2


def in_input_order(by_input: torch.Tensor) -> torch.Tensor:
    """Returns one value per input, rearranged as `input_order` says."""
    return by_input.view(-1, 2, 4, 2).transpose(1, 2).flatten()


@triton.jit
def load_codes(
    p_top_tile: tl.tensor, first_input: tl.tensor, num_outputs: tl.tensor, NUM_INPUTS: tl.constexpr
) -> tl.tensor:
    """Returns 1,024 plus each code, as float16 [64 outputs, NUM_INPUTS in `input_order`]."""
    NUM_TILES: tl.constexpr = NUM_INPUTS // TILE_INPUTS
    # A warp reads every fourth word, so that its codes arrive where a dot wants them.
    i_read = tl.arange(0, NUM_TILES * 128)
    i_tile = first_input // TILE_INPUTS + i_read // 128
    b_words = tl.load(p_top_tile + i_tile * 2 * num_outputs + i_read % 32 * 4 + i_read % 128 // 32)
    # By tile, output // 16, output % 8 and input % 8 // 2.
    b_words = b_words.reshape(NUM_TILES, 4, 8, 4)
    # These add output % 16 // 8, and input // 8.
    b_words = tl.join(b_words, b_words >> 8)
    b_words = tl.join(b_words, b_words >> 4)
    # A float16 of 1,024 counts in ones, so this converts two codes at once.
    b_pairs = (b_words & 0x000F000F) | 0x64006400
    b_bits = tl.join(b_pairs.to(tl.int16), (b_pairs >> 16).to(tl.int16))
    b_codes = b_bits.to(tl.float16, bitcast=True).permute(1, 4, 2, 0, 3, 5, 6)
    return b_codes.reshape(TILE_OUTPUTS, NUM_INPUTS)
