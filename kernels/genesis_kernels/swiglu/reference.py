"""SwiGLU in plain torch."""

import torch


def swiglu(gate_up: torch.Tensor) -> torch.Tensor:
    """Returns silu(gate) * up, where gate and up are the halves of the last dimension."""
    gate, up = gate_up.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * up
