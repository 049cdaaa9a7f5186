"""In a worker: whether a candidate computed the right thing."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch


def tensors(result: Any) -> tuple[torch.Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


@contextlib.contextmanager
def poisoned_allocations() -> Iterator[None]:
    """Fills each `torch.empty` with NaN.

    Otherwise a candidate that writes nothing is handed the last one's memory, answer and all.
    """
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


def worst_row_error(result: Any, expected: Any) -> float:
    """Relative, so that one wrong row cannot hide among right ones. NaN counts as infinite."""
    worst = 0.0
    for got, want in zip(tensors(result), tensors(expected), strict=True):
        if got.shape != want.shape:
            return math.inf
        distance = (got.double() - want.double()).norm(dim=-1)
        error = float((distance / want.double().norm(dim=-1).clamp(min=1e-30)).max())
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst
