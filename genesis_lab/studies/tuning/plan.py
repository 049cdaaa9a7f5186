"""From an experiment to the shapes and the space of settings that it stands for."""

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
    """It is saved with the run, which therefore opens without the kernel's code."""

    kernel: str
    patches: list[str]
    tolerance: float
    shapes: list[Shape]
    # [None] for a kernel that has no context.
    contexts: list[int | None]
    space: dict[str, list[Value]]

    @property
    def screening_context(self) -> int | None:
        return self.contexts[len(self.contexts) // 2]


def find_kernel(name: str) -> type[Kernel]:
    """One of ours by name, or anyone's as `module:Class`, also from the working directory."""
    if ":" not in name:
        if found := all_kernels().get(name.strip().lower().replace("_", "-")):
            return found
        raise unknown("kernel", name, all_kernels())
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        declared = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the kernel {name!r} cannot be imported: {error}.") from None
    if not (isinstance(declared, type) and issubclass(declared, Kernel)):
        raise InputError(f"{name!r} is not a subclass of genesis_lab.catalogue.kernel.Kernel.")
    lacking = {*declared.__abstractmethods__} | {"name", "knobs"} - {*dir(declared)}
    if lacking:
        raise InputError(f"the kernel {name!r} does not declare {', '.join(sorted(lacking))}.")
    return declared


def _formats(kernel: type[Kernel], asked: list[str]) -> list[Shape]:
    if not kernel.formats:
        if asked:
            raise InputError(f"{kernel.name} has no formats.")
        return [{}]
    # `k8v4` stands for `turboquant_k8v4`.
    spellings = {n: name for name in kernel.formats for n in (name, name.partition("_")[2])}
    for word in asked:
        if word.lower() not in spellings:
            raise unknown("format", word, kernel.formats)
    return [{"format": spellings[word.lower()]} for word in asked or kernel.formats[:1]]


def _shapes(kernel: type[Kernel], experiment: TuningExperiment) -> list[Shape]:
    formats, config = _formats(kernel, experiment.formats), models.config(experiment.model)
    try:
        sizes = [
            s for n in experiment.tensor_parallel for s in kernel.shapes(ModelShape(config, n))
        ]
        if not sizes:
            raise InputError("it has no layer of a size that the kernel takes.")
    except InputError as error:
        raise InputError(f"{kernel.name} cannot be tuned for {experiment.model}: {error}") from None
    every = (
        stored | size | {"rows": rows}
        for size in sizes
        for stored in formats
        for rows in experiment.rows or kernel.rows
    )
    shapes = list({str(shape): shape for shape in every}.values())
    if len(shapes) > MAX_SHAPES:
        raise InputError(f"that makes {len(shapes)} shapes, and the limit is {MAX_SHAPES}.")
    return shapes


def _space(kernel: type[Kernel], experiment: TuningExperiment) -> dict[str, list[Value]]:
    space = {name: list(knob.grid or knob.choices) for name, knob in kernel.knobs.items()}
    for key, values in experiment.grid.items():
        if (name := snake_case(key)) not in space:
            raise unknown(f"{kernel.name} knob", key, space)
        if not values:
            raise InputError(f"grid.{name} has no values.")
        if [str(value).lower() for value in values] == ["all"]:
            values = list(kernel.knobs[name].choices)
        space[name] = sorted({kernel.choice(name, value) for value in values})
    return space


def make(kernel: type[Kernel], experiment: TuningExperiment) -> Plan:
    if experiment.contexts and not kernel.contexts:
        raise InputError(f"{kernel.name} has no context; use `rows`.")
    space = _space(kernel, experiment)
    return Plan(
        kernel.name,
        list(kernel.patches),
        kernel.tolerance,
        _shapes(kernel, experiment),
        [*(experiment.contexts or kernel.contexts)] or [None],
        space,
    )
