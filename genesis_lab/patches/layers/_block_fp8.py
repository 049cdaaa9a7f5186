"""Random FP8 matrices with one scale a block, as Qwen's FP8 checkpoints store them."""

import torch

BLOCK = 128


def draw(*size: int, block_rows: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Scales differ between blocks, so a tile that spans two blocks gives a wrong result."""
    *outer, rows, columns = size
    values = torch.randn(size, device=device, dtype=torch.float16).to(torch.float8_e4m3fn)
    blocks = (*outer, -(-rows // block_rows), -(-columns // BLOCK))
    return values, (torch.rand(blocks, device=device) + 0.5) / 8


def expand(values: torch.Tensor, scales: torch.Tensor, block_rows: int) -> torch.Tensor:
    rows, columns = values.shape[-2:]
    wide = scales.repeat_interleave(block_rows, -2).repeat_interleave(BLOCK, -1)
    return values.float() * wide[..., :rows, :columns]
