"""The rule by which the attention loop skips the values of tiles with negligible weight."""

from dataclasses import dataclass

import torch


class TileCounts:
    """Counts the tiles seen and the tiles skipped.

    The kernel copies both counts to pinned memory, so the host reads them without a sync.
    """

    def __init__(self, device: torch.device) -> None:
        self.on_device = torch.zeros(2, dtype=torch.int64, device=device)
        self.on_host = torch.zeros(
            2, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda"
        )


@dataclass(frozen=True)
class Sparsity:
    """Skips a tile's values if no weight in it reaches `threshold + scale_factor / seq_len`.

    A weight is multiplied by its value's scale, and taken relative to the largest in the context's
    first tile or so far in its split. Contexts shorter than `min_seq_len` skip nothing.
    """

    counts: TileCounts
    threshold: float = 0.0
    scale_factor: float = 0.0
    min_seq_len: int = 0
