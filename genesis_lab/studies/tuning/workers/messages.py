"""What passes between the tuner and its workers."""

from dataclasses import dataclass, field

from genesis_lab.catalogue.kernel import Kernel, Shape


@dataclass(frozen=True)
class Problem:
    """A kernel with the shape, context length and device to run it on."""

    kernel: type[Kernel]
    shape: Shape
    context: int | None
    device: str


@dataclass(frozen=True)
class Build:
    """One specialisation of one Triton function. Many candidates can share it."""

    function: str
    key: str
    architecture: int
    # Pickled, so that the owner can pass it on without importing what is in it.
    recipe: bytes = field(compare=False, repr=False)


@dataclass(frozen=True)
class Resources:
    """What a compiled build uses, and whether it came from Triton's cache."""

    registers: int
    # A thread's stack frame, which Triton code has only when it spills.
    spill_bytes: int
    shared_bytes: int
    was_cached: bool
