"""Holds GPU memory so that only a smaller card's worth is free.

python -m genesis_lab.server.ballast FREE_GIB GPUS READY_FILE
"""

import signal
import sys
from pathlib import Path


def hold(free_gib: float, gpus: int, ready: Path) -> None:
    import torch

    held = []
    for gpu in range(gpus):
        free = torch.cuda.mem_get_info(gpu)[0]
        if (excess := free - int(free_gib * 2**30)) < 0:
            raise ValueError(
                f"card_gib is {free_gib}, but GPU {gpu} has {free / 2**30:.1f} GiB free"
            )
        held.append(torch.empty(excess, dtype=torch.uint8, device=f"cuda:{gpu}"))
    ready.touch()
    signal.pause()


if __name__ == "__main__":
    hold(float(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
