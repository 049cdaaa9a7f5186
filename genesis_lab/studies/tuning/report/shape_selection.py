"""Chooses the shapes that a figure shows."""

from collections.abc import Iterable

from genesis_lab.errors import InputError
from genesis_lab.studies.tuning.folder import TuningRun

# As the set-up section numbers them, from 1.
ShapeNumbers = Iterable[int]


def select_shapes(
    run: TuningRun, numbers: ShapeNumbers, available: Iterable[int], limit: int
) -> list[int]:
    """Returns the indices of the available shapes with those numbers, or else of the first few."""
    requested = set(numbers)
    if not requested <= set(range(1, len(run.plan.shapes) + 1)):
        raise InputError(f"the run's shapes are numbered 1 to {len(run.plan.shapes)}.")
    indices = sorted(set(available))
    if not requested:
        return indices[:limit]
    return [index for index in indices if index + 1 in requested]
