"""The memory that cannot be counted from a config: a likely value and an interval for each part."""

from typing import NamedTuple

from genesis_lab.server.command import GIB


class Interval(NamedTuple):
    """A likely value between two bounds."""

    low: float
    likely: float
    high: float

    def times(self, factor: float) -> "Interval":
        return Interval(self.low * factor, self.likely * factor, self.high * factor)

    @classmethod
    def around(cls, likely: float, half_width: float) -> "Interval":
        return cls(likely - half_width, likely, likely + half_width)


class Allowances(NamedTuple):
    """Sizes are in bytes. The likely values were measured on an H100: see docs/fit.md."""

    # The CUDA context and its libraries, before the weights load.
    context: Interval = Interval(0.25, 0.45, 0.8).times(GIB)
    # Weights as loaded over weights as counted: norms, and rounded allocations.
    weights_factor: Interval = Interval(1, 1.02, 1.04)
    weights_offset: Interval = Interval(0, 0, 0)
    graphs_factor: Interval = Interval(0.5, 1, 2)
    # Input buffers, cuBLAS, and loaded kernels.
    buffers: Interval = Interval(0.08, 0.13, 0.3).times(GIB)
    # What vLLM leaves free for a step, over what is counted.
    headroom_factor: Interval = Interval(0.7, 1, 1.15)
    # What it holds in pieces too small to use, when continued prefill runs out.
    fragments: Interval = Interval(0.15, 0.25, 0.4).times(GIB)
    # The names of the allowances that a log replaced.
    measured: tuple[str, ...] = ()


def for_experts(allowances: Allowances) -> Allowances:
    """Lowers the weights' allowance: a layer's experts are one allocation, rounded up once."""
    return allowances._replace(weights_factor=Interval(1, 1.002, 1.02))


def for_assumed_bits(allowances: Allowances) -> Allowances:
    """Widens the weights' interval, since checkpoints leave different layers unquantised."""
    return allowances._replace(
        weights_factor=Interval(0.92, allowances.weights_factor.likely, 1.18)
    )


def for_emulated_gpu(allowances: Allowances) -> Allowances:
    """Raises the CUDA context, which is larger on the GPUs that can emulate a smaller one."""
    return allowances._replace(context=Interval(0.55, 0.7, 0.8).times(GIB))
