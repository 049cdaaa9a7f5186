"""The one declaration that makes a kernel tunable."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError, unknown

Value = int | float | bool
Settings = dict[str, Value]
# What a table's entry is keyed by, beside the card.
Shape = dict[str, Any]


@dataclass(frozen=True)
class Knob:
    choices: Sequence[Value]
    # Those that a run tries unless its experiment says otherwise. Empty means all.
    grid: Sequence[Value] = ()


@dataclass(frozen=True)
class Rival:
    """Something to time: `run(draw())` reads `bytes_read` from GPU memory."""

    draw: Callable[[], Any]
    run: Callable[[Any], Any]
    bytes_read: int


class Kernel(ABC):
    """An instance is the kernel's work at one shape and context, on one device.

    The device is "cuda"; or "cpu", for Triton's interpreter; or "meta", to compile only.
    """

    name: ClassVar[str]
    # Knobs named `warps` or `stages` are taken to mean nothing to the interpreter.
    knobs: ClassVar[Mapping[str, Knob]]
    # The patches that serve with a table's settings.
    patches: ClassVar[tuple[str, ...]] = ()
    # Ways to store the data. If there are any, a shape has a `format`; the first is the default.
    formats: ClassVar[tuple[str, ...]] = ()
    # What a run covers unless its experiment says otherwise. Every shape has `rows`.
    rows: ClassVar[tuple[int, ...]] = (1, 4)
    contexts: ClassVar[tuple[int, ...]] = ()
    # The largest relative error of any row of the output.
    tolerance: ClassVar[float] = 5e-3
    is_triton: ClassVar[bool] = True

    def __init__(self, shape: Shape, context: int | None, device: str) -> None:
        self.shape, self.context, self.device = shape, context, device

    @classmethod
    @abstractmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        """Where the model uses this kernel, without `format` and `rows`."""

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        """A shape that the interpreter gets through in about a second."""
        return shape

    @abstractmethod
    def default(self) -> Settings:
        """What runs without a table."""

    @abstractmethod
    def draw(self) -> Any:
        """Random inputs, in memory that no recent draw reads."""

    @abstractmethod
    def run(self, inputs: Any, settings: Settings) -> Any:
        """A tensor or a tuple of them. It must not change its inputs, or read on the host."""

    @abstractmethod
    def reference(self, inputs: Any) -> Any:
        """The same result in plain torch."""

    @abstractmethod
    def bytes_read(self) -> int:
        """The fewest bytes that one call must read."""

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        """Other ways to do the work, each made only when it is timed beside the finalists."""
        return {}

    @classmethod
    def choice(cls, knob: str, given: Any) -> Value:
        """The knob's own spelling of a value, so that 4.0 and "4" become 4."""
        if knob not in cls.knobs:
            raise unknown(f"{cls.name} knob", knob, cls.knobs)
        choices = cls.knobs[knob].choices
        for choice in choices:
            is_equal = choice == given and isinstance(choice, bool) >= isinstance(given, bool)
            if is_equal or str(choice).lower() == str(given).strip().lower():
                return choice
        listed = ", ".join(str(choice).lower() for choice in choices)
        raise InputError(f"{knob} cannot be {given!r:.40}. Choose from: {listed}.")
