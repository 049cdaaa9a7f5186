"""Adds to the residual and normalises the sum, with one program and wide loads for each row."""

import torch
import triton
import triton.language as tl


@triton.jit
def _add_rms_norm_kernel(
    p_x: tl.tensor,
    p_residual: tl.tensor,
    p_weight: tl.tensor,
    p_out: tl.tensor,
    eps: tl.tensor,
    HIDDEN_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i_column = tl.arange(0, BLOCK)
    i_place = tl.program_id(0) * HIDDEN_SIZE + i_column
    b_mask = i_column < HIDDEN_SIZE
    # First, since it alone is not in L2.
    b_weight = tl.load(p_weight + i_column, b_mask, 0).to(tl.float32)
    b_sum = tl.load(p_x + i_place, b_mask, 0).to(tl.float32)
    b_sum += tl.load(p_residual + i_place, b_mask, 0).to(tl.float32)
    tl.store(p_residual + i_place, b_sum, b_mask)
    scale = tl.rsqrt(tl.sum(b_sum * b_sum) / HIDDEN_SIZE + eps)
    tl.store(p_out + i_place, b_sum * scale * (1 + b_weight), b_mask)


def add_rms_norm(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float
) -> torch.Tensor:
    """Adds `x` [rows, hidden size] to `residual`, and returns that sum's norm times 1 + weight."""
    num_rows, hidden_size = x.shape
    assert x.is_contiguous() and residual.is_contiguous() and weight.is_contiguous()
    assert residual.shape == x.shape and weight.shape == (hidden_size,)
    out = torch.empty_like(x)
    block = triton.next_power_of_2(hidden_size)
    _add_rms_norm_kernel[(num_rows,)](
        x,
        residual,
        weight,
        out,
        eps,
        HIDDEN_SIZE=hidden_size,
        BLOCK=block,
        # A warp loads 256 columns at once.
        num_warps=min(triton.cdiv(block, 256), 16),
    )
    return out
