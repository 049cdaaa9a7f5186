"""Ranks the configs: which one a boot would teach the most, and which one to confirm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from genesis_lab.studies.optimize.planning.candidates import candidates
from genesis_lab.studies.optimize.planning.space import Config, Space
from genesis_lab.studies.optimize.planning.speed_model import SpeedModel, expected_improvement
from genesis_lab.studies.optimize.planning.steps import FaultKind, Outcome
from genesis_lab.studies.optimize.planning.suspects import survival_chances

# In log speed, what a change to the user's file must be expected to gain.
COST_OF_A_CHANGE = 0.004
COST_OF_A_LOSSY_CHANGE = 0.005

# A finalist is judged by its expected speed less so many standard deviations.
CAUTION = 0.5

# Gives a config's chance of fitting the memory. It is slow, so it is asked of few configs.
FitChance = Callable[[Config], float]


@dataclass(frozen=True)
class Pick:
    config: Config
    # An expected gain in log speed.
    score: float


def _costs(space: Space, configs: np.ndarray) -> np.ndarray:
    costs = COST_OF_A_CHANGE * np.count_nonzero(configs, axis=1)
    for position, choice in enumerate(space.choices):
        is_lossy = np.array([level.is_lossy for level in choice.levels])
        costs += COST_OF_A_LOSSY_CHANGE * is_lossy[configs[:, position]]
    return np.asarray(costs)


class Ranking:
    def __init__(self, space: Space, outcomes: Sequence[Outcome], fit_chance: FitChance) -> None:
        self._space = space
        self._fit_chance = fit_chance
        faults = {outcome.step.config: outcome.fault for outcome in outcomes if outcome.fault}
        # Wrong output is often fast because it skips work.
        garbled = {config for config, fault in faults.items() if fault.kind is FaultKind.WRONG}
        timed = [(o.step.config, o.speed) for o in outcomes if o.speed]
        timed = [(config, speed) for config, speed in timed if config not in garbled]
        self._healthy = {config: speed for config, speed in timed if config not in faults}
        self._tried = {outcome.step.config for outcome in outcomes}
        self._configs = candidates(space, self._healthy, seed=len(outcomes))
        self._survival = survival_chances(space, self._configs, outcomes)
        self._model = SpeedModel(space, *zip(*timed, strict=True)) if timed else None

    def _worth(self, configs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the expected log speeds less what the changes cost, and their deviations."""
        mean, deviation = np.zeros(len(configs)), np.ones(len(configs))
        if self._model:
            mean, deviation = self._model.predict(configs)
        return mean - _costs(self._space, configs), deviation

    def _best(self, scores: np.ndarray, chance: FitChance) -> Pick | None:
        best = None
        for row in np.argsort(-scores, kind="stable"):
            if scores[row] <= (best.score if best else 0):
                break
            config = tuple(self._configs[row].tolist())
            score = float(scores[row]) * chance(config)
            if score > (best.score if best else 0):
                best = Pick(config, score)
        return best

    def expected_ratio(self, config: Config, other: Config) -> float:
        """Returns the ratio of two speeds by all that was timed. It is no evidence of a gain."""
        assert self._model
        mean, _ = self._model.predict(np.array([config, other]))
        return float(np.exp(mean[0] - mean[1]))

    def next_to_try(self) -> Pick | None:
        """Returns the untried config with the largest expected improvement, if any can boot."""
        mean, deviation = self._worth(self._configs)
        # While nothing meets the needs, the first config that does is a gain at any speed.
        best = (
            self._worth(np.array(list(self._healthy)))[0].max() if self._healthy else mean.min() - 1
        )
        # The floor tells a config that is hopeless from one that cannot be tried.
        improvement = np.maximum(expected_improvement(mean, deviation, best), 1e-9)
        return self._best(
            improvement * self._survival,
            lambda config: 0 if config in self._tried else self._fit_chance(config),
        )

    def finalist(self) -> Pick | None:
        """Returns the config with the best cautious estimate, and its gain over the user's own.

        It need not have been tried: it may be a tried one without a change that did nothing.
        """
        yours = self._space.yours
        if not self._healthy:
            return None
        mean, deviation = self._worth(self._configs)
        cautious = mean - CAUTION * deviation
        floor = self._worth(np.array([yours]))[0][0] if yours in self._healthy else None
        if floor is None:
            floor = self._worth(np.array(list(self._healthy)))[0].min() - 1

        def chance(config: Config) -> float:
            if config == yours:
                return 0
            return 1 if config in self._healthy else self._fit_chance(config)

        return self._best((cautious - floor) * self._survival, chance)
