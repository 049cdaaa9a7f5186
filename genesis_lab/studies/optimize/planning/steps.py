"""The steps of a search, what each can come to, and how the search ends."""

from dataclasses import dataclass
from enum import StrEnum

from genesis_lab.studies.optimize.planning.space import Config


class Stage(StrEnum):
    SEARCH = "search"
    # A fresh boot of a contender. Its first round also has the long prompt, tool call and soak.
    ROUND = "round"
    OUTPUT = "output"
    PERPLEXITY = "perplexity"


class FaultKind(StrEnum):
    MEMORY = "out of memory"
    CRASH = "crashed"
    SHORT = "short of the needs"
    WRONG = "wrong output"
    QUALITY = "costs too much quality"
    UNCHECKED = "could not be checked"


class Stop(StrEnum):
    """Why no more configs were tried."""

    EXHAUSTED = "exhausted"
    CONVERGED = "converged"
    BUDGET = "budget"


@dataclass(frozen=True)
class Step:
    stage: Stage
    config: Config
    round: int = 0
    # The config whose confirmation this step is part of.
    finalist: Config | None = None

    @property
    def is_proof(self) -> bool:
        """The user's own config is proved at once, since whether it is good enough steers all."""
        if not any(self.config):
            return self.stage is Stage.SEARCH
        return self.round == 1


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    detail: str


@dataclass(frozen=True)
class Outcome:
    step: Step
    boots: int = 1
    # In output tokens per second. A boot that was timed may still have a fault.
    speed: float | None = None
    fault: Fault | None = None


@dataclass(frozen=True)
class Ending:
    # None if nothing beats the user's config.
    winner: Config | None
    # The configs of the last confirmation, the user's own among them.
    contenders: tuple[Config, ...]
    stop: Stop
