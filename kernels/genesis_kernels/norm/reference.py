"""The residual's sum and its norm in plain torch."""

import torch


def add_rms_norm(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
) -> torch.Tensor:
    """Does what `residual.add_rms_norm` does, and returns the norm in float64."""
    total = x.double() + residual.double()
    residual.copy_(total)
    return total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * (1 + weight.double())
