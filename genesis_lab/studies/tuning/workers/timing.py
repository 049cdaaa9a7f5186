"""In a worker: times calls by replaying a CUDA graph, over inputs that together exceed L2."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from genesis_lab.studies.tuning.workers.checking import KernelOutput, as_tensors

MIN_CALLS = 8
MAX_COPIES = 4096

Inputs = TypeVar("Inputs")


def rotating_inputs(draw: Callable[[], Inputs], bytes_read: int) -> list[Inputs]:
    """Returns so many inputs that twice the L2 cache is read before one of them is reused."""
    copies = 2 * torch.cuda.get_device_properties().L2_cache_size // bytes_read + 2
    if copies > MAX_COPIES:
        raise ValueError(f"a call reads {bytes_read:,} bytes, too few to rotate past the L2 cache")
    return [draw() for _ in range(copies)]


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class GraphReplay:
    """A CUDA graph of several calls. `output` is the first call's, and NaN until a replay."""

    def __init__(self, call: Callable[[Inputs], KernelOutput], inputs: Sequence[Inputs]) -> None:
        call_inputs = list(inputs) * math.ceil(MIN_CALLS / len(inputs))
        self.calls = len(call_inputs)
        self.graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # Not `torch.cuda.graph`, whose garbage collection costs more than the timing.
        with torch.cuda.stream(_capture_stream()):
            call(call_inputs[0])
            self.graph.capture_begin()
            self.output: Any = call(call_inputs[0])
            for next_inputs in call_inputs[1:]:
                call(next_inputs)
            self.graph.capture_end()
        torch.cuda.synchronize()
        for tensor in as_tensors(self.output):
            tensor.fill_(torch.nan if tensor.is_floating_point() else 1)


def time_interleaved(replays: Sequence[GraphReplay], rounds: int) -> list[list[float]]:
    """Returns the microseconds per call, by graph and round. Each round's order is shuffled."""
    rng = random.Random(0)
    count = len(replays)
    order = [i for _ in range(rounds) for i in rng.sample(range(count), count)]
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(order) + 1)]
    # These warm up, and keep the GPU busy while the host queues the timed replays behind them.
    for replay in replays:
        replay.graph.replay()
    events[0].record()
    for index, event in zip(order, events[1:], strict=True):
        replays[index].graph.replay()
        event.record()
    torch.cuda.synchronize()
    times: list[list[float]] = [[] for _ in replays]
    for index, (start, end) in zip(order, itertools.pairwise(events), strict=True):
        times[index].append(round(start.elapsed_time(end) * 1000 / replays[index].calls, 2))
    return times


def copy_bandwidth() -> float:
    """Returns the bytes per second that a large copy reads and writes."""
    source = torch.randn(2**26, device="cuda")
    (times,) = time_interleaved([GraphReplay(torch.neg, [source])], rounds=5)
    return float(2 * source.nbytes / min(times) * 1e6)
