"""A product that gives each output its own programs.

A tile for tensor cores covers such a matrix with a handful of programs, which either walk all of
its inputs in turn or need a second kernel to add up their parts.
"""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["num_rows"])
def _narrow_linear_kernel(
    p_x: tl.tensor,
    p_weight: tl.tensor,
    p_out: tl.tensor,
    num_rows: tl.tensor,
    NUM_INPUTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
) -> None:
    i_output = tl.program_id(0)
    i_row = tl.program_id(1) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    b_is_row = i_row < num_rows
    b_sums = tl.zeros((BLOCK_ROWS, BLOCK_INPUTS), tl.float32)
    # Unrolled, so that all loads are in flight at once.
    for first_input in tl.static_range(0, NUM_INPUTS, BLOCK_INPUTS):
        i_input = first_input + tl.arange(0, BLOCK_INPUTS)[None, :]
        b_is_input = i_input < NUM_INPUTS
        b_weight = tl.load(p_weight + i_output * NUM_INPUTS + i_input, b_is_input, 0)
        b_x = tl.load(
            p_x + i_row[:, None] * NUM_INPUTS + i_input, b_is_row[:, None] & b_is_input, 0
        )
        b_sums += b_x.to(tl.float32) * b_weight.to(tl.float32)
    tl.store(p_out + i_row * tl.num_programs(0) + i_output, tl.sum(b_sums, 1), b_is_row)


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Returns x [rows, inputs] @ weight [outputs, inputs].T, summed in float32."""
    num_rows, num_inputs = x.shape
    assert x.is_contiguous() and weight.is_contiguous() and weight.shape[1] == num_inputs
    out = x.new_empty(num_rows, len(weight))
    block_rows = 2
    _narrow_linear_kernel[len(weight), triton.cdiv(num_rows, block_rows)](
        x,
        weight,
        out,
        num_rows,
        NUM_INPUTS=num_inputs,
        BLOCK_ROWS=block_rows,
        BLOCK_INPUTS=1024,
        num_warps=4,
    )
    return out
