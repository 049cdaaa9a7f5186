"""Predicts every config's speed from the few that were timed, with a Gaussian process.

Log speed is taken to be a sum of one effect for each choice, with weaker effects of pairs. So each
boot may change several choices at once, and still says something about each.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import linalg, special

from genesis_lab.studies.optimize.planning.space import Choice, Config, Space

# The variance of the pairs' effects, over that of the single choices'.
PAIR_FRACTION = 0.1
# The correlation of two levels of a family, however far apart.
FAMILY_CORRELATION = 0.6
# That of two levels at one position. It is under 1, since a kernel may suit just one size.
NEIGHBOUR_CORRELATION = 0.97
# The data pick one of each: a factor on the choices' spreads, and the noise of a boot.
SPREAD_FACTORS = (0.5, 1, 2)
BOOT_NOISES = (0.01, 0.03, 0.1)


def _level_covariance(choice: Choice) -> np.ndarray:
    families = np.array([level.family or level.label for level in choice.levels])
    positions = np.array([level.position for level in choice.levels])
    nearness = np.exp(-0.5 * np.subtract.outer(positions, positions) ** 2)
    correlation = FAMILY_CORRELATION + (NEIGHBOUR_CORRELATION - FAMILY_CORRELATION) * nearness
    np.fill_diagonal(correlation, 1)
    return np.where(families[:, None] == families, correlation * choice.spread**2, 0)


class SpeedModel:
    def __init__(self, space: Space, configs: Sequence[Config], speeds: Sequence[float]) -> None:
        self._covariances = [_level_covariance(choice) for choice in space.choices]
        self._choices_variance = sum(choice.spread**2 for choice in space.choices)
        self._timed = np.array(configs)
        self._expected_gains = [
            np.array([level.expected_gain for level in choice.levels]) for choice in space.choices
        ]
        residuals = np.log(speeds) - self._prior_mean(self._timed)
        self._centre = float(residuals.mean())
        self._observed = residuals - self._centre
        self._kernel_of_timed = self._kernel(self._timed)
        self._factor, noise = min(
            itertools.product(SPREAD_FACTORS, BOOT_NOISES), key=lambda pair: self._misfit(*pair)
        )
        self._cholesky = self._factorised(self._factor, noise)

    def _prior_mean(self, configs: np.ndarray) -> np.ndarray:
        by_choice = (gains[configs[:, choice]] for choice, gains in enumerate(self._expected_gains))
        return np.asarray(sum(by_choice))

    def _kernel(self, configs: np.ndarray) -> np.ndarray:
        """Returns the covariance of these configs with the timed ones, with a shared mean."""
        singles = sum(
            covariance[np.ix_(configs[:, choice], self._timed[:, choice])]
            for choice, covariance in enumerate(self._covariances)
        )
        return np.asarray(1 + singles + PAIR_FRACTION * singles**2 / self._choices_variance)

    def _factorised(self, factor: float, noise: float) -> np.ndarray:
        covariance = factor**2 * self._kernel_of_timed + noise**2 * np.eye(len(self._timed))
        return np.linalg.cholesky(covariance)

    def _misfit(self, factor: float, noise: float) -> float:
        """Returns the negative log-likelihood of the speeds, up to a constant."""
        cholesky = self._factorised(factor, noise)
        whitened = linalg.solve_triangular(cholesky, self._observed, lower=True)
        return float(whitened @ whitened / 2 + np.log(np.diag(cholesky)).sum())

    def predict(self, configs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and the standard deviation of each config's log speed."""
        covariance = self._factor**2 * self._kernel(configs)
        weights = linalg.solve_triangular(self._cholesky, covariance.T, lower=True)
        whitened = linalg.solve_triangular(self._cholesky, self._observed, lower=True)
        prior_variance = self._factor**2 * self._kernel_of_timed[0, 0]
        variance = np.maximum(prior_variance - (weights**2).sum(axis=0), 1e-12)
        return self._centre + self._prior_mean(configs) + whitened @ weights, np.sqrt(variance)


def expected_improvement(mean: np.ndarray, deviation: np.ndarray, best: float) -> np.ndarray:
    score = (mean - best) / deviation
    density = np.exp(-0.5 * score**2) / np.sqrt(2 * np.pi)
    return np.asarray(deviation * (score * special.ndtr(score) + density))
