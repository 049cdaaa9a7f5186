"""In a worker: times calls by replaying a CUDA graph, over inputs that together exceed L2."""

import functools
import itertools
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

from genesis_lab.studies.tuning.workers.checking import tensors

MIN_CALLS, MAX_COPIES = 8, 4096


def rotation(draw: Callable[[], Any], bytes_read: int) -> list[Any]:
    """So many inputs that twice the L2 cache is read before one of them comes round again."""
    copies = 2 * torch.cuda.get_device_properties().L2_cache_size // bytes_read + 2
    if copies > MAX_COPIES:
        raise ValueError(f"a call reads {bytes_read:,} bytes, too few to rotate past the L2 cache")
    return [draw() for _ in range(copies)]


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class Replay:
    """One graph of several calls. `output` is the first call's, and NaN until a replay."""

    def __init__(self, call: Callable[[Any], Any], inputs: Sequence[Any]) -> None:
        turns = list(inputs) * -(-MIN_CALLS // len(inputs))
        self.calls, self.graph = len(turns), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # Not `torch.cuda.graph`, whose garbage collection costs more than the timing.
        with torch.cuda.stream(_capture_stream()):
            call(turns[0])
            self.graph.capture_begin()
            self.output = call(turns[0])
            for turn in turns[1:]:
                call(turn)
            self.graph.capture_end()
        torch.cuda.synchronize()
        for tensor in tensors(self.output):
            tensor.fill_(torch.nan if tensor.is_floating_point() else 1)


def interleaved(replays: Sequence[Replay], rounds: int) -> list[list[float]]:
    """Microseconds a call, for each graph and round. Every round has an order of its own."""
    shuffler, count = random.Random(0), len(replays)
    order = [i for _ in range(rounds) for i in shuffler.sample(range(count), count)]
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(order) + 1)]
    # These warm up, and keep the GPU busy while the host queues the timed replays behind them.
    for replay in replays:
        replay.graph.replay()
    marks[0].record()
    for index, mark in zip(order, marks[1:], strict=True):
        replays[index].graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times: list[list[float]] = [[] for _ in replays]
    for index, (start, end) in zip(order, itertools.pairwise(marks), strict=True):
        times[index].append(round(start.elapsed_time(end) * 1000 / replays[index].calls, 2))
    return times


def copy_bandwidth() -> float:
    """Bytes a second that a large copy reads and writes."""
    source = torch.randn(2**26, device="cuda")
    (times,) = interleaved([Replay(torch.neg, [source])], 5)
    return float(2 * source.nbytes / min(times) * 1e6)
