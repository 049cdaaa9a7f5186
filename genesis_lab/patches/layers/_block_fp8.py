"""Random FP8 matrices with one scale per block, as Qwen's FP8 checkpoints store them."""

import math
from typing import NamedTuple

import torch

BLOCK_SIZE = 128


class ScaledMatrix(NamedTuple):
    values: torch.Tensor
    # None where the values are not quantised.
    scales: torch.Tensor | None


def random_matrix(shape: tuple[int, ...], *, block_rows: int, device: str) -> ScaledMatrix:
    """Returns random FP8 values, with a scale per block of `block_rows` by BLOCK_SIZE.

    Scales differ between blocks, so a tile that spans two blocks gives a wrong result.
    """
    *batch_shape, rows, columns = shape
    values = torch.randn(shape, device=device, dtype=torch.float16).to(torch.float8_e4m3fn)
    scale_shape = (*batch_shape, math.ceil(rows / block_rows), math.ceil(columns / BLOCK_SIZE))
    return ScaledMatrix(values, (torch.rand(scale_shape, device=device) + 0.5) / 8)


def dequantise(matrix: ScaledMatrix, *, block_rows: int) -> torch.Tensor:
    """Returns the matrix in float32, with its scales applied if it has any."""
    if matrix.scales is None:
        return matrix.values.float()
    rows, columns = matrix.values.shape[-2:]
    scales = matrix.scales.repeat_interleave(block_rows, -2).repeat_interleave(BLOCK_SIZE, -1)
    return matrix.values.float() * scales[..., :rows, :columns]
