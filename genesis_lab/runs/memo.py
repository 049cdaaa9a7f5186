"""Caches the tables that are derived from a run, since a report asks for each many times."""

import copy
import functools
from collections.abc import Callable
from typing import TypeVar

from genesis_lab.runs.search import RunT

Table = TypeVar("Table")


def cached_per_run(derive: Callable[[RunT], Table]) -> Callable[[RunT], Table]:
    """Caches until the run gains a trial or another experiment.

    Every caller gets a copy of its own, so that an edit to one cannot change a verdict.
    """

    @functools.wraps(derive)
    def cached(run: RunT) -> Table:
        cache = vars(run).setdefault("_derived", {})
        state = (run.record_count, run.experiment)
        if derive not in cache or cache[derive][0] != state:
            cache[derive] = state, derive(run)
        table: Table = cache[derive][1]
        return copy.deepcopy(table)

    return cached
