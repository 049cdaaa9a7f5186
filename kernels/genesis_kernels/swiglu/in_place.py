"""SwiGLU whose result takes the first half of its input's memory.

Row r of the result lands on one half of input row r // 2, in the same columns. So a program that
owns some columns and walks down the rows overwrites only what it has read itself.
"""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows"])
def _fold_columns(
    p_rows: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i_column = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    for first in range(0, rows, ROWS):
        i_row = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        b_real = (i_row < rows) & (i_column < WIDTH)
        p_gate = p_rows + i_row * (2 * WIDTH) + i_column
        b_gate = tl.load(p_gate, b_real, 0).to(tl.float32)
        b_up = tl.load(p_gate + WIDTH, b_real, 0)
        # Rounded twice, as vLLM's kernel and torch's are.
        b_result = (b_gate / (1 + tl.exp(-b_gate))).to(b_up.dtype) * b_up
        # Every warp must have read these rows before any overwrites them.
        tl.debug_barrier()
        tl.store(p_rows + i_row * WIDTH + i_column, b_result, b_real)


def silu_and_mul_(gate_up: torch.Tensor) -> None:
    """Overwrites gate_up [..., 2 * width]. `result` finds the answer in it."""
    assert gate_up.is_contiguous() and gate_up.shape[-1] % 2 == 0
    width = gate_up.shape[-1] // 2
    # The columns are all the parallelism there is, so a narrow layer takes fewer a program.
    columns = 64 if width >= 8192 else 32
    _fold_columns[(triton.cdiv(width, columns),)](
        *(gate_up, gate_up.numel() // (2 * width)),
        WIDTH=width,
        ROWS=8192 // columns,
        COLUMNS=columns,
        num_warps=8,
        num_stages=1,
    )


def result(gate_up: torch.Tensor) -> torch.Tensor:
    return gate_up.view(2, *gate_up.shape[:-1], gate_up.shape[-1] // 2)[0]
