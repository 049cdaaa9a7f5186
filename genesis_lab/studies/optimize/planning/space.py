"""The choices of a search, each with its levels. A config takes one level of every choice."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# By choice, the index of its level.
Config = tuple[int, ...]


@dataclass(frozen=True)
class Level:
    label: str
    # The keys of an arm that has this level, and is otherwise the user's own.
    changes: dict[str, Any] = field(default_factory=dict)
    # Levels of one family are expected to be alike, the more so the nearer their positions.
    family: str = ""
    position: float = 0
    # Whether it may cost quality that the user's own level does not.
    is_lossy: bool = False
    # In log speed, what it is expected to gain before anything is timed.
    expected_gain: float = 0
    # How many of the user's settings it changes.
    edits: int = 1


@dataclass(frozen=True)
class Choice:
    name: str
    # The first is the user's own.
    levels: tuple[Level, ...]
    # The levels that may be tried, by index. A pin can leave the user's own out.
    offered: tuple[int, ...]
    # How much it is expected to move the speed, as a standard deviation of its logarithm.
    spread: float


@dataclass(frozen=True)
class Space:
    choices: tuple[Choice, ...]
    # The user's config with `recommended` added, at each memory level, the gentlest first.
    simple_configs: tuple[Config, ...] = ()

    @property
    def yours(self) -> Config:
        return (0,) * len(self.choices)

    @property
    def size(self) -> int:
        return math.prod(len(choice.offered) for choice in self.choices)

    def configs(self) -> Iterator[Config]:
        return itertools.product(*(choice.offered for choice in self.choices))

    def sample(self, count: int, seed: int) -> list[Config]:
        """Returns configs drawn at random, with replacement."""
        rng = random.Random(seed)
        return [tuple(rng.choice(choice.offered) for choice in self.choices) for _ in range(count)]

    def levels(self, config: Config) -> dict[str, Level]:
        """Returns the config's level of each choice, by the choice's name."""
        pairs = zip(self.choices, config, strict=True)
        return {choice.name: choice.levels[index] for choice, index in pairs}

    def changed_levels(self, config: Config) -> dict[str, Level]:
        pairs = zip(self.choices, config, strict=True)
        return {choice.name: choice.levels[index] for choice, index in pairs if index}

    def is_lossy(self, config: Config) -> bool:
        return any(level.is_lossy for level in self.levels(config).values())
