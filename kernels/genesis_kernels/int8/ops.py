"""Launches INT8 products of a matrix that stays in Marlin's layout.

Each call widens the matrix anew, a slab at a time, so there is never a second copy of it.
"""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
import triton

from genesis_kernels.hadamard import hadamard
from genesis_kernels.int8 import marlin, product, rounding
from genesis_kernels.int8.marlin import MarlinWeight
from genesis_kernels.int8.sizes import MAX_SLAB_BYTES

BLOCK = int(rounding.BLOCK.value)
WIDENED_OUTPUTS = int(marlin.TILE_OUTPUTS.value)
# A channel counts as at most this much weaker or stronger than the median one. The limits keep
# the widening inside float16's range.
WEAKEST_CHANNEL = 1 / 4
STRONGEST_CHANNEL = 1024
# A longer row is quantised faster in chunks, though it is then read twice. Timed on an H100.
MAX_BLOCKS_IN_REGISTERS = 64
CHUNK_BLOCKS = 32


class Tiles(NamedTuple):
    """The defaults were the fastest of 11 on an H100, as SM 8.6 code, and fit an RTX 3090."""

    tile_rows: int = 128
    tile_outputs: int = 128
    tile_inputs: int = 128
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
    """`triton.cdiv` takes microseconds, and a fast GPU waits for the host."""
    return -(-count // size)


def _slab_size(count: int, bytes_each: int, multiple: int) -> int:
    """Returns the size of the fewest equal slabs that hold `count` outputs or experts."""
    units = _cdiv(count, multiple)
    num_slabs = _cdiv(units, max(MAX_SLAB_BYTES // (multiple * bytes_each), 1))
    return _cdiv(units, num_slabs) * multiple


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
        self._num_blocks = _cdiv(self.num_inputs, BLOCK)
        self._padded_inputs = self._num_blocks * BLOCK
        self._group_size = self.num_inputs // weight.num_groups if weight.num_groups > 1 else 0
        self._slab_outputs = _slab_size(self.num_outputs, self._padded_inputs, 256)
        # A warp rotates at least 16 blocks at once.
        self._chunk_blocks = max(triton.next_power_of_2(self._num_blocks), 16)
        if self._chunk_blocks > MAX_BLOCKS_IN_REGISTERS:
            self._chunk_blocks = CHUNK_BLOCKS
        self._rotations = tuple(
            _part_rotation(dtype, weight.codes.device)
            for dtype in (weight.scales.dtype, torch.float16)
        )
        self._builds: dict[Hashable, Any] = {}

        if channel_sizes is None:
            channel_sizes = weight.scales.new_ones(self.num_inputs, dtype=torch.float32)
        self.factors = equalising_factors(channel_sizes).to(weight.scales.dtype)
        inverse_factors = marlin.in_input_order(1 / self.factors.float()).half()
        padding = 0, self._padded_inputs - self.num_inputs
        self._inverse_factors = torch.nn.functional.pad(inverse_factors, padding)

        # Any scale of the weights' own size does for finding their peaks.
        largest_scale = torch.linalg.vector_norm(weight.scales, torch.inf).float().clamp_min(1e-30)
        self.output_scales = largest_scale.repeat(weight.num_experts, self.num_outputs)
        peaks = torch.zeros_like(self.output_scales)
        self._widen(peaks, range(weight.num_experts), range(self.num_outputs), finds_peaks=True)
        # The margin covers float16's rounding, so that no code wraps around.
        self.output_scales *= peaks.clamp_min(1e-3) / (rounding.MAX_CODE.value - 0.25)

    def _launch(
        self,
        kernel: Any,
        variant: Hashable,
        grid: tuple[int, int, int],
        arguments: tuple[Any, ...],
        warps: int = 4,
        stages: int = 2,
    ) -> None:
        """Launches the build that `variant` got before, which saves Triton's search for it.

        So all else that Triton specialises on must be the same in each call of one variant.
        """
        if build := self._builds.get(variant):
            build[grid](*arguments)
        else:
            # The interpreter gives no build.
            self._builds[variant] = kernel[grid](*arguments, num_warps=warps, num_stages=stages)

    def _widen(
        self,
        out: torch.Tensor,
        experts: range,
        outputs: range,
        gap: int = 0,
        finds_peaks: bool = False,
    ) -> None:
        """The second half of `outputs` is read `gap` further on."""
        grid = self._num_blocks, len(outputs) // WIDENED_OUTPUTS, len(experts)
        arguments = (
            self.weight.codes,
            self.weight.scales,
            self.weight.zero_points,
            self._inverse_factors,
            self._rotations[1],
            self.output_scales,
            out,
            self.num_outputs,
            self.num_inputs,
            experts.start,
            outputs.start,
            gap,
            self._group_size,
            finds_peaks,
        )
        self._launch(rounding.widen_kernel, ("widen", finds_peaks), grid, arguments)

    def quantise(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the codes and the scale of each row, which no other row affects."""
        num_rows, num_inputs = x.shape
        row_stride, column_stride = x.stride()
        assert num_inputs == self.num_inputs and x.dtype == self.factors.dtype
        if column_stride != 1 or row_stride % 16 or x.data_ptr() % 16:
            # The build counts on aligned rows.
            x, row_stride = x.clone(memory_format=torch.contiguous_format), num_inputs
        codes = x.new_empty((num_rows, self._padded_inputs), dtype=torch.int8)
        scales = x.new_empty(num_rows, dtype=torch.float32)
        arguments = (
            x,
            self.factors,
            self._rotations[0],
            codes,
            scales,
            row_stride,
            num_inputs,
            self._padded_inputs // 4,
            self._chunk_blocks,
            self._chunk_blocks >= self._num_blocks,
        )
        warps = self._chunk_blocks // 16
        self._launch(rounding.quantise_kernel, "quantise", (num_rows, 1, 1), arguments, warps)
        return codes, scales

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
        outputs_per_column = 2 if is_gated else 1
        width = self.num_outputs // outputs_per_column
        assert width % WIDENED_OUTPUTS == 0
        num_rows = x.shape[0]
        codes, scales = self.quantise(x)
        out = x.new_empty((num_rows, width))
        slab = codes.new_empty(self._slab_outputs * self._padded_inputs)
        slab_columns = self._slab_outputs // outputs_per_column
        for first_output in range(0, width, slab_columns):
            num_columns = min(slab_columns, width - first_output)
            outputs = range(first_output, first_output + num_columns * outputs_per_column)
            self._widen(slab, range(1), outputs, gap=width - num_columns if is_gated else 0)
            num_tiles = _cdiv(num_rows, tiles.tile_rows) * _cdiv(len(outputs), tiles.tile_outputs)
            arguments = (
                codes,
                scales,
                slab,
                self.output_scales,
                bias,
                out,
                num_rows,
                self._padded_inputs,
                width,
                first_output,
                num_columns,
                is_gated,
                tiles.tile_rows,
                tiles.tile_outputs,
                tiles.tile_inputs,
            )
            variant = tiles, bias is None, is_gated
            grid = num_tiles, 1, 1
            self._launch(product.linear_kernel, variant, grid, arguments, tiles.warps, tiles.stages)
        return out

    def experts(self, x: torch.Tensor, routing: Routing, out: torch.Tensor, tiles: Tiles) -> None:
        """Writes each pair's row times its expert's matrix to `out` [pairs, outputs]."""
        assert out.is_contiguous() and out.shape == (len(x) * routing.top_k, self.num_outputs)
        codes, scales = self.quantise(x)
        all_experts = range(self.weight.num_experts)
        slab_experts = _slab_size(len(all_experts), self.num_outputs * self._padded_inputs, 1)
        slab = codes.new_empty(slab_experts, self.num_outputs, self._padded_inputs)
        grid = _cdiv(self.num_outputs, tiles.tile_outputs), len(routing.tile_experts)
        for first_expert in all_experts[::slab_experts]:
            experts = all_experts[first_expert : first_expert + slab_experts]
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
                self._padded_inputs,
                self.num_outputs,
                first_expert,
                len(experts),
                TILE_ROWS=routing.tile_rows,
                TILE_OUTPUTS=tiles.tile_outputs,
                TILE_INPUTS=tiles.tile_inputs,
                num_warps=tiles.warps,
                num_stages=tiles.stages,
            )
