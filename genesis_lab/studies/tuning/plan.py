"""Expands an experiment into its shapes and its space of settings."""

import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path

from genesis_lab.catalogue.kernel import Kernel, Shape, Value
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.errors import InputError, unknown
from genesis_lab.schema import snake_case
from genesis_lab.server import models
from genesis_lab.studies.tuning.experiment import TuningExperiment

MAX_SHAPES = 64


@dataclass(frozen=True)
class Plan:
    """What a run will try. It is saved with the run, which so opens without the kernel's code."""

    kernel: str
    patches: list[str]
    tolerance: float
    shapes: list[Shape]
    # [None] for a kernel that has no context.
    contexts: list[int | None]
    space: dict[str, list[Value]]

    @property
    def screening_context(self) -> int | None:
        """The one context at which every candidate is tried."""
        return self.contexts[len(self.contexts) // 2]


def find_kernel(name: str) -> type[Kernel]:
    """Returns a shipped kernel by its name, or any other by `module:Class`.

    The module may lie in the working directory.
    """
    if ":" not in name:
        if kernel := all_kernels().get(name.strip().lower().replace("_", "-")):
            return kernel
        raise unknown("kernel", name, all_kernels())
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        kernel_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the kernel {name!r} cannot be imported: {error}.") from None
    if not (isinstance(kernel_class, type) and issubclass(kernel_class, Kernel)):
        raise InputError(f"{name!r} is not a subclass of genesis_lab.catalogue.kernel.Kernel.")
    missing = {attribute for attribute in ("name", "knobs") if not hasattr(kernel_class, attribute)}
    missing |= kernel_class.__abstractmethods__
    if missing:
        raise InputError(f"the kernel {name!r} does not declare {', '.join(sorted(missing))}.")
    return kernel_class


def _formats(kernel: type[Kernel], requested: list[str]) -> list[Shape]:
    """Returns what each format adds to a shape."""
    if not kernel.formats:
        if requested:
            raise InputError(f"{kernel.name} has no formats.")
        return [{}]
    # `k8v4` stands for `turboquant_k8v4`.
    by_alias = {alias: name for name in kernel.formats for alias in (name, name.partition("_")[2])}
    for alias in requested:
        if alias.lower() not in by_alias:
            raise unknown("format", alias, kernel.formats)
    return [{"format": by_alias[alias.lower()]} for alias in requested or kernel.formats[:1]]


def _shapes(kernel: type[Kernel], experiment: TuningExperiment) -> list[Shape]:
    """Returns each distinct combination of a layer's sizes, a format and a number of rows."""
    formats = _formats(kernel, experiment.formats)
    config = models.config(experiment.model)
    try:
        layer_sizes = [
            sizes
            for tensor_parallel in experiment.tensor_parallel
            for sizes in kernel.shapes(ModelShape(config, tensor_parallel))
        ]
        if not layer_sizes:
            raise InputError("it has no layer of a size that the kernel takes.")
    except InputError as error:
        raise InputError(f"{kernel.name} cannot be tuned for {experiment.model}: {error}") from None
    combinations = (
        storage_format | sizes | {"rows": rows}
        for sizes in layer_sizes
        for storage_format in formats
        for rows in experiment.rows or kernel.rows
    )
    shapes = list({str(shape): shape for shape in combinations}.values())
    if len(shapes) > MAX_SHAPES:
        raise InputError(f"that makes {len(shapes)} shapes, and the limit is {MAX_SHAPES}.")
    return shapes


def _space(kernel: type[Kernel], experiment: TuningExperiment) -> dict[str, list[Value]]:
    """Returns the values to try per knob: the experiment's, or else the kernel's."""
    space = {name: list(knob.grid or knob.choices) for name, knob in kernel.knobs.items()}
    for key, values in experiment.grid.items():
        name = snake_case(key)
        if name not in space:
            raise unknown(f"{kernel.name} knob", key, space)
        if not values:
            raise InputError(f"grid.{name} has no values.")
        if [str(value).lower() for value in values] == ["all"]:
            values = list(kernel.knobs[name].choices)
        space[name] = sorted({kernel.choice(name, value) for value in values})
    return space


def make_plan(kernel: type[Kernel], experiment: TuningExperiment) -> Plan:
    if experiment.contexts and not kernel.contexts:
        raise InputError(f"{kernel.name} has no context; use `rows`.")
    space = _space(kernel, experiment)
    return Plan(
        kernel=kernel.name,
        patches=list(kernel.patches),
        tolerance=kernel.tolerance,
        shapes=_shapes(kernel, experiment),
        contexts=[*(experiment.contexts or kernel.contexts)] or [None],
        space=space,
    )
