"""Chooses the shapes that a figure shows."""

from collections.abc import Iterable
from numbers import Integral

from genesis_lab.errors import InputError
from genesis_lab.studies.tuning.folder import TuningRun

# One shape or several, as the set-up section numbers them, from 1.
ShapeNumbers = int | Iterable[int]


def _parse_numbers(run: TuningRun, shapes: ShapeNumbers) -> set[int]:
    is_collection = isinstance(shapes, Iterable) and not isinstance(shapes, str | bytes)
    items: list[object] = list(shapes) if is_collection else [shapes]  # type: ignore[arg-type]
    numbers = set()
    for item in items:
        if isinstance(item, bool) or not isinstance(item, Integral):
            raise InputError(
                f"`shapes` is a shape's number or a list of them, as in 1 or [1, 2], "
                f"and {item!r:.40} is not a whole number."
            )
        numbers.add(int(item))
    if not numbers <= set(range(1, len(run.plan.shapes) + 1)):
        raise InputError(f"the run's shapes are numbered 1 to {len(run.plan.shapes)}.")
    return numbers


def select_shapes(
    run: TuningRun, shapes: ShapeNumbers, available: Iterable[int], limit: int
) -> list[int]:
    """Returns the indices of the available shapes with those numbers, or else of the first few."""
    numbers = _parse_numbers(run, shapes)
    indices = sorted(set(available))
    if not numbers:
        return indices[:limit]
    return [index for index in indices if index + 1 in numbers]


def select_one_shape(run: TuningRun, shapes: ShapeNumbers, available: Iterable[int]) -> list[int]:
    """Does the same for a drawing that has room for one shape."""
    numbers = _parse_numbers(run, shapes)
    if len(numbers) > 1:
        raise InputError(f"`ax` has room for one shape, not {len(numbers)}. Draw each in its own.")
    return select_shapes(run, numbers, available, limit=1)
