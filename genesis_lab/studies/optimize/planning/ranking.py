"""Ranks the configs: which one a boot would teach the most, and which one to confirm."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from genesis_lab.studies.optimize.planning.candidates import candidates
from genesis_lab.studies.optimize.planning.space import Config, Space
from genesis_lab.studies.optimize.planning.speed_model import SpeedModel, expected_improvement
from genesis_lab.studies.optimize.planning.steps import Outcome, Stage
from genesis_lab.studies.optimize.planning.suspects import doubted_output, survival_chances

# In log speed, what an edit of the user's file must be expected to gain. A lossy one counts twice.
COST_OF_AN_EDIT = 0.006

# A finalist is judged by its expected speed less so many standard deviations.
CAUTION = 0.5
# From this chance of having no fault on, a config gets the benefit of the doubt.
LIKELY_SURVIVAL = 0.5


class Forecast(NamedTuple):
    """What the memory model says of a config."""

    # Of meeting the needs.
    chance: float = 1
    # In log speed, what it loses to patches that step aside for lack of room.
    loss: float = 0


# It is slow, so it is asked of few configs.
Forecaster = Callable[[Config], Forecast]
# Scores configs by their expected log speeds and deviations. A lower speed never scores higher.
Scorer = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Pick:
    config: Config
    # An expected gain in log speed.
    score: float


def _costs(space: Space, configs: np.ndarray) -> np.ndarray:
    costs = np.zeros(len(configs))
    for position, choice in enumerate(space.choices):
        _, *others = choice.levels
        by_level = [0, *(level.edits + level.is_lossy for level in others)]
        costs += COST_OF_AN_EDIT * np.take(by_level, configs[:, position])
    return costs


class Ranking:
    def __init__(self, space: Space, outcomes: Sequence[Outcome], forecast: Forecaster) -> None:
        self._space = space
        self._outcomes = outcomes
        self._forecast = forecast
        faults = {outcome.step.config for outcome in outcomes if outcome.fault}
        # Wrong output is often fast because it skips work, and would mislead the model.
        doubted = doubted_output(space, outcomes)
        timed = [(o.step.config, o.speed) for o in outcomes if o.speed]
        timed = [(config, speed) for config, speed in timed if config not in doubted]
        self._healthy = {config: speed for config, speed in timed if config not in faults}
        self._tried = {outcome.step.config for outcome in outcomes}
        self._configs = candidates(space, self._healthy, seed=len(outcomes))
        self._survival = survival_chances(space, self._configs, outcomes)
        # The model is of speeds with room for every patch.
        speeds = [speed * math.exp(forecast(config).loss) for config, speed in timed]
        self._model = SpeedModel(space, [config for config, _ in timed], speeds) if timed else None

    def _predict(self, configs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._model:
            return self._model.predict(configs)
        return np.zeros(len(configs)), np.ones(len(configs))

    def _log_speed(self, config: Config) -> float:
        mean, _ = self._predict(np.array([config]))
        return float(mean[0]) - self._forecast(config).loss

    @cached_property
    def _worths(self) -> dict[Config, float]:
        """By config without a fault, its expected log speed less what its edits cost."""
        return {
            config: self._log_speed(config) - float(_costs(self._space, np.array([config]))[0])
            for config in self._healthy
        }

    def _best(self, scorer: Scorer, weights: np.ndarray) -> Pick | None:
        """A forecast can only lower a score, so it is asked until none of the rest can win."""
        mean, deviation = self._predict(self._configs)
        mean = mean - _costs(self._space, self._configs)
        bounds = scorer(mean, deviation) * weights
        best = None
        for row in np.argsort(-bounds, kind="stable"):
            if bounds[row] <= (best.score if best else 0):
                break
            config = tuple(self._configs[row].tolist())
            chance, loss = self._forecast(config)
            score = float(scorer(mean[row] - loss, deviation[row]) * weights[row])
            score *= 1 if config in self._healthy else chance
            if score > (best.score if best else 0):
                best = Pick(config, score)
        return best

    @property
    def leader(self) -> Config | None:
        """The best config that was timed, and has no fault and no doubt about its output."""
        return max(self._worths, key=self._worths.__getitem__, default=None)

    def expected_ratio(self, config: Config, other: Config) -> float:
        """Returns the ratio of two speeds by all that was timed. It is no evidence of a gain."""
        return math.exp(self._log_speed(config) - self._log_speed(other))

    def _best_untried(self, weights: np.ndarray) -> Pick | None:
        # While nothing meets the needs, the first config that does is a gain at any speed.
        lowest = self._predict(self._configs)[0].min() - 1
        best = max(self._worths.values(), default=lowest)

        def improvement(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
            # The floor tells a config that is hopeless from one that cannot be tried.
            return np.asarray(np.maximum(expected_improvement(mean, deviation, best), 1e-9))

        is_untried = [tuple(config) not in self._tried for config in self._configs.tolist()]
        return self._best(improvement, weights * is_untried)

    @cached_property
    def most_promising(self) -> Pick | None:
        """The untried config with the largest expected improvement, if any can boot."""
        return self._best_untried(self._survival)

    @cached_property
    def untried_neighbour(self) -> Pick | None:
        """A config one change from the best, which may be faster than the model believes."""
        if self.leader is None:
            return None
        is_neighbour = np.count_nonzero(self._configs != self.leader, axis=1) == 1
        return self._best_untried(is_neighbour & (self._survival >= LIKELY_SURVIVAL))

    def finalist(self) -> Pick | None:
        """Returns the config with the best cautious estimate, and its gain over the user's own.

        It is one that was timed, or such a one without some changes that seem to do nothing.
        """
        if not self._healthy:
            return None
        floor = self._worths.get(self._space.yours, min(self._worths.values()) - 1)
        is_eligible = np.zeros(len(self._configs), bool)
        for timed in self._healthy:
            is_eligible |= ((self._configs == timed) | (self._configs == 0)).all(axis=1)
        is_eligible &= self._configs.any(axis=1)
        # Few configs get the output check, so its blame is seldom cleared. Only a heavy one counts.
        others = [o for o in self._outcomes if o.step.stage is not Stage.OUTPUT]
        is_likely = self._survival >= LIKELY_SURVIVAL
        lenient = survival_chances(self._space, self._configs, others)
        weights = np.where(is_likely, lenient, self._survival) * is_eligible
        return self._best(lambda mean, deviation: mean - CAUTION * deviation - floor, weights)
