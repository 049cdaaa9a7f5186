"""Marlin's layout and the INT8 product, in plain torch."""

import torch

from genesis_kernels.hadamard import hadamard
from genesis_kernels.int8.marlin import SYMMETRIC_ZERO, MarlinWeight


def _nibbles(words: torch.Tensor) -> torch.Tensor:
    return words[..., None] >> torch.arange(0, 32, 4, device=words.device, dtype=torch.int32) & 15


def dequantise(weight: MarlinWeight, expert: int = 0) -> torch.Tensor:
    """Returns one matrix in float32, as [outputs, inputs]."""
    num_outputs, num_groups = weight.num_outputs, weight.num_groups

    def of_expert(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view(weight.num_experts, -1)[expert]

    tiles = _nibbles(of_expert(weight.codes)).view(-1, num_outputs // 64, 8, 4, 4, 2, 2, 2)
    codes = tiles.permute(1, 4, 6, 2, 0, 7, 3, 5).reshape(num_outputs, num_groups, -1)
    if num_groups > 1:
        scales = of_expert(weight.scales).view(-1, 8, 8).transpose(1, 2)
    else:
        scales = of_expert(weight.scales).view(-1, 4, 4, 2).transpose(1, 2)
    if weight.zero_points is None:
        zeros = torch.full_like(scales, SYMMETRIC_ZERO.value)
    else:
        zeros = _nibbles(of_expert(weight.zero_points)).view(-1, 8, 2, 4).permute(0, 3, 2, 1)
    zeros, scales = (x.reshape(num_groups, num_outputs, 1).transpose(0, 1) for x in (zeros, scales))
    return ((codes - zeros.float()) * scales).flatten(1)


def round_rows(rows: torch.Tensor) -> torch.Tensor:
    """Returns each row on its own grid of 255 values."""
    scales = rows.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
    return (rows / scales).round() * scales


def round_rotated(rows: torch.Tensor, factors: torch.Tensor, block_size: int) -> torch.Tensor:
    """Returns the rows times the factors, padded to whole blocks, rotated and rounded."""
    padding = -rows.shape[-1] % block_size
    blocks = torch.nn.functional.pad(rows.float() * factors, (0, padding))
    rotation = hadamard(block_size).to(rows.device, torch.float32)
    return round_rows((blocks.unflatten(-1, (-1, block_size)) @ rotation).flatten(-2))


def linear(
    x: torch.Tensor, weight: torch.Tensor, factors: torch.Tensor, block_size: int
) -> torch.Tensor:
    """Returns x times a plain weight [outputs, inputs], with both rounded as the kernels do."""
    factors = factors[: x.shape[-1]].float()
    return round_rotated(x, factors, block_size) @ round_rotated(weight, 1 / factors, block_size).T
