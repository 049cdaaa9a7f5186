"""Counts how often each patched path really ran in this process.

Python does not run when a CUDA graph replays. So what is counted during a capture is kept with
that graph, and added at each of its replays.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from genesis_lab.overlay.hooks import around

if TYPE_CHECKING:
    import torch

_totals: Counter[str] = Counter()
# Where `count` adds: the totals, or the counts of the graph that is being captured.
_current_counts = _totals
_watched: dict[str, Callable[[], int]] = {}
os.register_at_fork(after_in_child=_totals.clear)


def count(patch_id: str, times: int = 1) -> None:
    """Records one run of a patched path, or several."""
    _current_counts[patch_id] += times


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """Discards what is counted inside it, for work that serves no request."""
    global _current_counts
    previous = _current_counts
    _current_counts = Counter()
    try:
        yield
    finally:
        _current_counts = previous


def watch(name: str, read: Callable[[], int]) -> None:
    """Adds a count that a kernel keeps to the totals.

    Another thread calls `read`, which must not use the GPU.
    """
    _watched[name] = read


def totals() -> dict[str, int]:
    """Returns this process's counts, by patch id or watched name."""
    return dict(_totals) | {name: read() for name, read in list(_watched.items())}


def follow_replays(graph_class: type) -> None:
    """Hooks a class such as `torch.cuda.CUDAGraph`, so that each replay counts its capture."""

    @around(graph_class, "capture_begin")
    def capture_begin(
        stock: Callable[..., None], graph: "torch.cuda.CUDAGraph", *args: Any, **kwargs: Any
    ) -> None:
        global _current_counts
        stock(graph, *args, **kwargs)
        _current_counts = graph.genesis_captured_counts = Counter()

    @around(graph_class, "capture_end")
    def capture_end(stock: Callable[..., None], graph: "torch.cuda.CUDAGraph") -> None:
        global _current_counts
        _current_counts = _totals
        stock(graph)

    @around(graph_class, "replay")
    def replay(stock: Callable[..., None], graph: "torch.cuda.CUDAGraph") -> None:
        stock(graph)
        if captured := getattr(graph, "genesis_captured_counts", None):
            _current_counts.update(captured)
