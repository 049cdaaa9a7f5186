"""Counts how often each patched path really ran in this process.

Python does not run when a CUDA graph replays. So what is counted during a capture is kept with
that graph, and added at each of its replays.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from genesis_lab.overlay.hooks import around

_totals: Counter[str] = Counter()
_tally = _totals
_watched: dict[str, Callable[[], int]] = {}
os.register_at_fork(after_in_child=_totals.clear)


def count(patch_id: str) -> None:
    _tally[patch_id] += 1


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """For work that serves no request."""
    global _tally
    kept, _tally = _tally, Counter()
    try:
        yield
    finally:
        _tally = kept


def watch(name: str, read: Callable[[], int]) -> None:
    """For a count that a kernel keeps. Another thread calls `read`, which must not use the GPU."""
    _watched[name] = read


def totals() -> dict[str, int]:
    return dict(_totals) | {name: read() for name, read in list(_watched.items())}


def follow_replays(graph_class: type) -> None:
    @around(graph_class, "capture_begin")
    def begin(stock: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
        global _tally
        stock(graph, *args, **kwargs)
        _tally = graph.genesis_tally = Counter()

    @around(graph_class, "capture_end")
    def end(stock: Callable[..., None], graph: Any) -> None:
        global _tally
        _tally = _totals
        stock(graph)

    @around(graph_class, "replay")
    def replay(stock: Callable[..., None], graph: Any) -> None:
        stock(graph)
        if tally := getattr(graph, "genesis_tally", None):
            _tally.update(tally)
