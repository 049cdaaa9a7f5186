"""In a worker: checks a candidate's output against the reference."""

import contextlib
import math
from collections.abc import Iterator
from typing import TypeAlias

import torch

KernelOutput: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]


def as_tensors(result: KernelOutput) -> tuple[torch.Tensor, ...]:
    """Returns a kernel's output as a tuple of tensors."""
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


def worst_row_error(result: KernelOutput, expected: KernelOutput) -> float:
    """Returns the largest relative error of any row. NaN counts as infinite.

    It is taken per row, so that one wrong row cannot hide among correct ones.
    """
    worst = 0.0
    for actual, reference in zip(as_tensors(result), as_tensors(expected), strict=True):
        if actual.shape != reference.shape:
            return math.inf
        distance = (actual.double() - reference.double()).norm(dim=-1)
        error = float((distance / reference.double().norm(dim=-1).clamp(min=1e-30)).max())
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst
