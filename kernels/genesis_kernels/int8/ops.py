"""Launches INT8 products of a matrix that stays in Marlin's layout.

Each call widens the matrix anew, a slab at a time, so there is never a second copy of it.
"""

import functools
from typing import NamedTuple

import torch
import triton

from genesis_kernels.hadamard import hadamard
from genesis_kernels.int8 import product, rounding
from genesis_kernels.int8.marlin import TILE_OUTPUTS, MarlinWeight, in_input_order
from genesis_kernels.int8.sizes import MAX_SLAB_BYTES

BLOCK = rounding.BLOCK.value
# A channel counts as at most this much weaker or stronger than the median one. The limits keep
# the widening inside float16's range.
WEAKEST_CHANNEL = 1 / 4
STRONGEST_CHANNEL = 1024
BAND_TILES = 8


class Tiles(NamedTuple):
    tile_rows: int = 128
    tile_outputs: int = 128
    tile_inputs: int = 64
    warps: int = 4
    stages: int = 4


class Routing(NamedTuple):
    """The (token, expert) pairs in whole tiles of one expert each, as vLLM sorts them."""

    sorted_pairs: torch.Tensor
    tile_experts: torch.Tensor
    num_sorted: torch.Tensor
    tile_rows: int
    # The pairs that share one row of the input.
    top_k: int
    pair_weights: torch.Tensor | None = None


def _cdiv(count: int, size: int) -> int:
    """`triton.cdiv` takes microseconds, and a short step waits for the host."""
    return -(-count // size)


@functools.cache
def _part_rotation(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return hadamard(rounding.PART.value).sign().to(device, dtype)


def equalising_factors(channel_sizes: torch.Tensor) -> torch.Tensor:
    """Returns factors of at most 1, which leave each channel the square root of its size."""
    strengths = (channel_sizes / channel_sizes.nanmedian()).nan_to_num(1)
    strengths = strengths.clamp(WEAKEST_CHANNEL, STRONGEST_CHANNEL)
    # Without random signs, the rotation would gather a block's mean in one place.
    generator = torch.Generator().manual_seed(0)
    signs = 2 * torch.randint(2, strengths.shape, generator=generator, device="cpu") - 1
    return signs.to(strengths.device) * (WEAKEST_CHANNEL / strengths).sqrt()


class Int8Layer:
    """A factor per input and a scale per output, which are all that is kept beside the weight."""

    def __init__(self, weight: MarlinWeight, channel_sizes: torch.Tensor | None = None) -> None:
        """`channel_sizes` are the typical magnitudes of the inputs, in any unit."""
        self.weight = weight
        self.num_outputs = weight.num_outputs
        self.num_inputs = weight.num_inputs
        self.padded_inputs = _cdiv(self.num_inputs, BLOCK) * BLOCK
        self._group_size = self.num_inputs // weight.num_groups if weight.num_groups > 1 else 0
        # A warp rotates 16 blocks.
        self._row_blocks = max(triton.next_power_of_2(self.padded_inputs // BLOCK), 16)
        if channel_sizes is None:
            channel_sizes = weight.scales.new_ones(self.num_inputs, dtype=torch.float32)
        self.factors = equalising_factors(channel_sizes).to(weight.scales.dtype)
        inverse_factors = in_input_order(1 / self.factors.float()).half()
        padding = 0, self.padded_inputs - self.num_inputs
        self._inverse_factors = torch.nn.functional.pad(inverse_factors, padding)

        # Any scale of the weights' own size does for finding their peaks.
        largest_scale = torch.linalg.vector_norm(weight.scales, torch.inf).float().clamp_min(1e-30)
        self.output_scales = largest_scale.repeat(weight.num_experts, self.num_outputs)
        peaks = torch.zeros_like(self.output_scales)
        self._widen(peaks, range(weight.num_experts), range(self.num_outputs))
        # The margin covers float16's rounding, so that no code wraps around.
        self.output_scales *= peaks.clamp_min(1e-3) / (rounding.MAX_CODE.value - 0.25)

    def _widen(self, out: torch.Tensor, experts: range, outputs: range, gap: int = 0) -> None:
        """The second half of `outputs` is read `gap` further on."""
        grid = self.padded_inputs // BLOCK, len(outputs) // TILE_OUTPUTS.value, len(experts)
        rounding.widen_kernel[grid](
            self.weight.codes,
            self.weight.scales,
            self.weight.zero_points,
            self._inverse_factors,
            _part_rotation(torch.float16, out.device),
            self.output_scales,
            out,
            self.num_outputs,
            self.num_inputs,
            experts.start,
            outputs.start,
            gap,
            GROUP_SIZE=self._group_size,
            FINDS_PEAKS=out.dtype != torch.int8,
            num_warps=4,
        )

    def quantise(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the codes and the scale of each row, which no other row affects."""
        assert x.shape[1] == self.num_inputs and x.stride(1) == 1
        codes = x.new_empty(len(x), self.padded_inputs, dtype=torch.int8)
        scales = x.new_empty(len(x), dtype=torch.float32)
        rounding.quantise_kernel[(len(x),)](
            x,
            self.factors,
            _part_rotation(x.dtype, x.device),
            codes,
            scales,
            x.stride(0),
            self.num_inputs,
            self.padded_inputs // 4,
            NUM_BLOCKS=self._row_blocks,
            num_warps=min(self._row_blocks // 16, 16),
        )
        return codes, scales

    def _slab_size(self, count: int, bytes_each: int, multiple: int) -> int:
        """Returns the size of the fewest equal slabs that hold `count` outputs or experts."""
        units = _cdiv(count, multiple)
        num_slabs = _cdiv(units, max(MAX_SLAB_BYTES // (multiple * bytes_each), 1))
        return _cdiv(units, num_slabs) * multiple

    def linear(
        self,
        x: torch.Tensor,
        tiles: Tiles,
        bias: torch.Tensor | None = None,
        is_gated: bool = False,
    ) -> torch.Tensor:
        """Returns x times the matrix, plus a bias in Marlin's order.

        With `is_gated`, it returns silu(first half) * second half of that.
        """
        assert not is_gated or self.num_outputs % (2 * TILE_OUTPUTS.value) == 0
        codes, scales = self.quantise(x)
        outputs_per_column = 2 if is_gated else 1
        width = self.num_outputs // outputs_per_column
        out = x.new_empty(len(x), width)
        slab_size = self._slab_size(self.num_outputs, self.padded_inputs, 256)
        slab = codes.new_empty(slab_size, self.padded_inputs)
        slab_columns = slab_size // outputs_per_column
        for first_output in range(0, width, slab_columns):
            num_columns = min(slab_columns, width - first_output)
            outputs = range(first_output, first_output + num_columns * outputs_per_column)
            self._widen(slab, range(1), outputs, gap=width - num_columns if is_gated else 0)
            num_tiles = _cdiv(len(x), tiles.tile_rows) * _cdiv(len(outputs), tiles.tile_outputs)
            product.linear_kernel[(num_tiles,)](
                codes,
                scales,
                slab,
                self.output_scales,
                bias,
                out,
                len(x),
                self.padded_inputs,
                width,
                first_output,
                num_columns,
                IS_GATED=is_gated,
                TILE_ROWS=tiles.tile_rows,
                TILE_OUTPUTS=tiles.tile_outputs,
                TILE_INPUTS=tiles.tile_inputs,
                BAND_TILES=BAND_TILES,
                num_warps=tiles.warps,
                num_stages=tiles.stages,
            )
        return out

    def experts(self, x: torch.Tensor, routing: Routing, out: torch.Tensor, tiles: Tiles) -> None:
        """Writes each pair's row times its expert's matrix to `out` [pairs, outputs]."""
        assert out.is_contiguous() and out.shape == (len(x) * routing.top_k, self.num_outputs)
        codes, scales = self.quantise(x)
        num_experts = self.weight.num_experts
        slab_size = self._slab_size(num_experts, self.num_outputs * self.padded_inputs, 1)
        slab = codes.new_empty(slab_size, self.num_outputs, self.padded_inputs)
        grid = _cdiv(self.num_outputs, tiles.tile_outputs), len(routing.tile_experts)
        for first_expert in range(0, num_experts, slab_size):
            slab_experts = min(slab_size, num_experts - first_expert)
            experts = range(first_expert, first_expert + slab_experts)
            self._widen(slab, experts, range(self.num_outputs))
            product.experts_kernel[grid](
                codes,
                scales,
                slab,
                self.output_scales,
                routing.sorted_pairs,
                routing.tile_experts,
                routing.num_sorted,
                routing.pair_weights,
                out,
                len(out),
                routing.top_k,
                self.padded_inputs,
                self.num_outputs,
                first_expert,
                slab_experts,
                TILE_ROWS=routing.tile_rows,
                TILE_OUTPUTS=tiles.tile_outputs,
                TILE_INPUTS=tiles.tile_inputs,
                num_warps=tiles.warps,
                num_stages=tiles.stages,
            )
