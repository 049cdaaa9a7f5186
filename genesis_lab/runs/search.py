"""What the executor asks of a study: how its runs open, start and go on."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from genesis_lab.errors import InputError
from genesis_lab.runs.run import ExperimentT, Run

RunT = TypeVar("RunT", bound=Run[Any])


class Budget:
    """The time that a run may take before it stops, to be resumed later."""

    def __init__(self, minutes: float | None) -> None:
        if minutes is not None and not (isinstance(minutes, int | float) and minutes > 0):
            raise InputError(f"budget_minutes is a positive number, not {minutes!r}.")
        self._deadline = time.monotonic() + 60 * (minutes or math.inf)

    def has_room_for(self, seconds: float) -> bool:
        return time.monotonic() + seconds <= self._deadline


@dataclass(frozen=True)
class Progress:
    """Where a run stands before its next step."""

    done: int
    total: int
    label: str = ""
    # False while work is in flight that a stop would lose.
    can_stop: bool = True


class Search(ABC, Generic[ExperimentT, RunT]):
    """The measuring half of a study. The executor adds the lock, resumption and the budget."""

    experiment_type: type[ExperimentT]
    # What the progress bar counts.
    unit: ClassVar[str]

    @abstractmethod
    def read(self, folder: Path, header: Mapping[str, Any], experiment: ExperimentT) -> RunT:
        """Reads the records of a run whose header and experiment have been read."""

    @abstractmethod
    def check_rig(self, experiment: ExperimentT) -> dict[str, Any]:
        """Describes this machine, or raises InputError if the experiment cannot run on it."""

    @abstractmethod
    def start(
        self, folder: Path, experiment: ExperimentT, this_rig: dict[str, Any], previous: RunT | None
    ) -> RunT:
        """Returns the run to measure into. `previous` is what the folder holds already."""

    @abstractmethod
    def steps(self, run: RunT, budget: Budget) -> Generator[Progress, None, None]:
        """Measures and records what the run lacks, yielding before each step.

        The executor closes the generator when the next step would pass the budget. Only a search
        that yields `can_stop=False` has to look at the budget itself.
        """

    @abstractmethod
    def has_results(self, run: RunT) -> bool:
        """Whether it has records that those of another rig must not be mixed with."""

    @abstractmethod
    def is_finished(self, run: RunT) -> bool: ...

    @abstractmethod
    def preview(self, experiment: ExperimentT, run: RunT | None) -> list[str]:
        """Returns sentences on what is left to measure, and what that will cost."""

    @abstractmethod
    def why_nothing_measured(self, run: RunT) -> str | None:
        """Returns a cause if every trial failed, or else None."""

    def check_overrides(self, experiment: ExperimentT, overridden: set[str]) -> None:
        """Raises InputError if the overridden keys have made the experiment pointless."""

    def restore_outputs(self, run: RunT) -> None:
        """Writes again what `steps` derives from the records, for a run that is finished."""

    def for_analysis(self, run: RunT) -> RunT:
        """Returns the run with whatever its reports need that follows from its records."""
        return run
