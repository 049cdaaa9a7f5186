"""The narrow product in plain torch."""

import torch


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Returns x @ weight.T in float64."""
    return x.double() @ weight.double().T
