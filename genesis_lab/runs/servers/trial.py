"""One boot of one server, as a run records it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

Outcome = Literal["ok", "boot_failed", "run_failed"]
Result = TypeVar("Result", default=Any)


@dataclass(frozen=True)
class Trial(Generic[Result]):
    id: str
    # Says which type `result` has.
    kind: str
    arm: str
    round: int | None
    started: str
    commit: str | None
    gpus: list[str]
    # What vLLM was given, after the device's defaults and the scaling for an emulated card.
    engine: dict[str, Any]
    # A failed trial has a cause, and its result may be empty.
    outcome: Outcome
    cause: str | None = None
    boot_seconds: float | None = None
    result: Result = field(default_factory=dict)  # type: ignore[assignment]

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"


@dataclass(frozen=True)
class TrialKind(Generic[Result]):
    """A kind of trial, with the type that its result is checked against when a run is opened."""

    name: str
    result_type: type[Result]

    def all_in(self, trials: Iterable[Trial]) -> list[Trial[Result]]:
        """Returns the trials of this kind, failed ones too."""
        return [trial for trial in trials if trial.kind == self.name]

    def ok_in(self, trials: Iterable[Trial]) -> list[Trial[Result]]:
        """Returns the successful trials of this kind."""
        return [trial for trial in self.all_in(trials) if trial.ok]
