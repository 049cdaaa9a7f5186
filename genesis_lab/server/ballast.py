"""Holds GPU memory so that only a smaller card's worth is free.

python -m genesis_lab.server.ballast FREE_GIB GPU_COUNT READY_FILE
"""

import signal
import sys
from pathlib import Path


def hold_memory(free_gib: float, gpu_count: int, ready_file: Path) -> None:
    """Allocates all but `free_gib` on each GPU, creates `ready_file`, and waits for a signal."""
    import torch

    allocations = []
    for gpu in range(gpu_count):
        free_bytes, _ = torch.cuda.mem_get_info(gpu)
        excess_bytes = free_bytes - int(free_gib * 2**30)
        if excess_bytes < 0:
            raise ValueError(
                f"card_gib is {free_gib}, but GPU {gpu} has {free_bytes / 2**30:.1f} GiB free"
            )
        allocations.append(torch.empty(excess_bytes, dtype=torch.uint8, device=f"cuda:{gpu}"))
    ready_file.touch()
    signal.pause()


if __name__ == "__main__":
    hold_memory(float(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
