"""The GPU memory that one call takes."""

from collections.abc import Callable

import torch


def peak_mib(call: Callable[[], object]) -> float:
    """Returns the most memory that the call holds at once, in MiB, its output included."""
    # The first call compiles and autotunes.
    call()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return round(float(torch.cuda.max_memory_allocated() - before) / 2**20, 1)
