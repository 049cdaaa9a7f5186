"""A report asks for the same table many times, and a large run's takes a while."""

import functools
from collections.abc import Callable
from typing import TypeVar

from genesis_lab.runs.folder import Run

Table = TypeVar("Table")


def cached_per_run(derive: Callable[[Run], Table]) -> Callable[[Run], Table]:
    """Until the run gains a trial or another experiment. Callers must not change the result."""

    @functools.wraps(derive)
    def remembered(run: Run) -> Table:
        memory, state = vars(run).setdefault("_derived", {}), (len(run.trials), run.experiment)
        if derive not in memory or memory[derive][0] != state:
            memory[derive] = state, derive(run)
        table: Table = memory[derive][1]
        return table

    return remembered
