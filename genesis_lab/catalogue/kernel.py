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
    """A launch setting, and the values that a table or an experiment may give it."""

    choices: Sequence[Value]
    # Those that a run tries unless its experiment says otherwise. Empty means all.
    grid: Sequence[Value] = ()


@dataclass(frozen=True)
class Rival:
    """Another implementation to time: `run(draw())` reads `bytes_read` from GPU memory."""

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
        self.shape = shape
        self.context = context
        self.device = device

    @classmethod
    @abstractmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        """Returns the shapes at which the model uses this kernel, without `format` and `rows`."""

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        """Returns a shape that the interpreter gets through in about a second."""
        return shape

    @abstractmethod
    def default(self) -> Settings:
        """Returns the settings that run without a tuning table."""

    @abstractmethod
    def draw(self) -> Any:
        """Returns random inputs, in memory that no recent draw reads."""

    @abstractmethod
    def run(self, inputs: Any, settings: Settings) -> Any:
        """Returns a tensor or a tuple of them. It must not change inputs or read on the host."""

    @abstractmethod
    def reference(self, inputs: Any) -> Any:
        """Returns the same result in plain torch."""

    @abstractmethod
    def bytes_read(self) -> int:
        """Returns the fewest bytes that one call must read."""

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        """Returns other implementations, each built only when it is timed with the finalists."""
        return {}

    @classmethod
    def choice(cls, knob: str, value: Any) -> Value:
        """Returns the knob's own spelling of a value, so that 4.0 and "4" become 4."""
        if knob not in cls.knobs:
            raise unknown(f"{cls.name} knob", knob, cls.knobs)
        choices = cls.knobs[knob].choices
        for choice in choices:
            # True equals 1 in Python, but is no value for a knob of numbers.
            is_bool_for_number = isinstance(value, bool) and not isinstance(choice, bool)
            is_equal = choice == value and not is_bool_for_number
            if is_equal or str(choice).lower() == str(value).strip().lower():
                return choice
        listed = ", ".join(str(choice).lower() for choice in choices)
        raise InputError(f"{knob} cannot be {value!r:.40}. Choose from: {listed}.")
