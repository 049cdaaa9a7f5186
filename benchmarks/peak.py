"""The GPU memory that one call takes."""

from collections.abc import Callable
from typing import Any

import torch


def peak_mib(call: Callable[[], Any]) -> float:
    """At its peak, with what it returns. A first call compiles and tunes."""
    call()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return round(float(torch.cuda.max_memory_allocated() - before) / 2**20, 1)
