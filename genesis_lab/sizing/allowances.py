"""What cannot be counted from a config: a likely value for each, and how far it may be off."""

from typing import NamedTuple

from genesis_lab.server.command import GIB


class Span(NamedTuple):
    low: float
    likely: float
    high: float

    def times(self, factor: float) -> "Span":
        return Span(*(end * factor for end in self))

    @classmethod
    def around(cls, likely: float, either_way: float) -> "Span":
        return cls(likely - either_way, likely, likely + either_way)


class Allowances(NamedTuple):
    """The likely values are those of stock's 27B shape on an H100: see docs/fit.md."""

    # The CUDA context and its libraries, before the weights load.
    context: Span = Span(0.25, 0.45, 0.8).times(GIB)
    # Weights as loaded over weights as counted: norms, rotary tables, and rounded allocations.
    weights_factor: Span = Span(1, 1.022, 1.04)
    weights_offset: Span = Span(0, 0, 0)
    graphs_factor: Span = Span(0.5, 1, 2)
    # Input buffers, cuBLAS, and loaded kernels.
    buffers: Span = Span(0.08, 0.13, 0.3).times(GIB)
    # What torch's allocator reserves over the peak that vLLM's sizing allocates.
    kept_factor: Span = Span(1.3, 2.29, 2.6)
    # What it holds in pieces too small to use, when continued prefill runs out.
    fragments: Span = Span(0.15, 0.25, 0.4).times(GIB)
    # The names of those that a log replaced.
    measured: tuple[str, ...] = ()


def with_assumed_bits(allowances: Allowances) -> Allowances:
    """Checkpoints of the same bits differ in the layers that they leave unquantised."""
    return allowances._replace(weights_factor=Span(0.92, allowances.weights_factor.likely, 1.18))


def on_an_emulated_card(allowances: Allowances) -> Allowances:
    """Cards large enough to emulate another have a larger context."""
    return allowances._replace(context=Span(0.55, 0.7, 0.8).times(GIB))
