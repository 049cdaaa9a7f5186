"""Narrows the search after a fault, by asking which levels can have caused it.

The cause is one level, a pair of levels, or the whole config. Whatever also occurs in a config
that passed the same test is cleared, and the rest share the blame.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from genesis_lab.studies.optimize.planning.space import Config, Space
from genesis_lab.studies.optimize.planning.steps import FaultKind, Outcome, Stage

# How likely each kind of cause is, before any is cleared.
ONE_LEVEL, TWO_LEVELS, WHOLE_CONFIG = 1.0, 0.2, 0.05
# A config that is less likely than this to have right output is treated as if it had not.
MIN_CHANCE_OF_RIGHT_OUTPUT = 0.5


def _passed_the_same_test(failed: Outcome, other: Outcome) -> bool:
    if failed.speed is None and failed.step.stage in (Stage.SEARCH, Stage.ROUND):
        return other.speed is not None
    if other.fault:
        return False
    if failed.step.is_proof:
        return other.step.is_proof
    # The user's own config sets the standard for the output and the perplexity.
    return other.step.stage is failed.step.stage or not any(other.step.config)


def _causes(space: Space, failed: Outcome) -> Iterator[tuple[list[int], float]]:
    """Yields each set of choices whose levels may be the cause, and its weight."""
    config = failed.step.config
    levels = space.levels(config).values()
    lossy = [choice for choice, level in enumerate(levels) if level.is_lossy]
    is_about_quality = failed.fault and failed.fault.kind is FaultKind.QUALITY
    involved = lossy if is_about_quality and lossy else list(range(len(config)))
    yield from (([choice], ONE_LEVEL) for choice in involved)
    yield from ((list(pair), TWO_LEVELS) for pair in itertools.combinations(involved, 2))
    yield involved, WHOLE_CONFIG


def _sharing(configs: np.ndarray, config: Config, choices: list[int]) -> np.ndarray:
    """Returns which of the configs have the same levels of these choices."""
    return np.asarray((configs[:, choices] == np.take(config, choices)).all(axis=1))


def survival_chances(space: Space, configs: np.ndarray, outcomes: Sequence[Outcome]) -> np.ndarray:
    """Returns each config's chance of having none of the faults that were seen."""
    chances = np.ones(len(configs))
    for failed in outcomes:
        config = failed.step.config
        # If the user's own config was timed and then fell short, that is why they are here.
        if not failed.fault or (config == space.yours and failed.speed):
            continue
        passed = [other.step.config for other in outcomes if _passed_the_same_test(failed, other)]
        cleared = np.array(passed, int).reshape(-1, len(config))
        causes = [
            (choices, weight)
            for choices, weight in _causes(space, failed)
            if not _sharing(cleared, config, choices).any()
        ]
        if causes:
            blame = sum(weight * _sharing(configs, config, choices) for choices, weight in causes)
            chances *= 1 - blame / sum(weight for _, weight in causes)
        chances[_sharing(configs, config, list(range(len(config))))] = 0
    return np.maximum(chances, 0)


def doubted_output(space: Space, outcomes: Sequence[Outcome]) -> set[Config]:
    """Returns the configs whose output is wrong, or is like that which failed the output check."""
    wrong = [o for o in outcomes if o.fault and o.fault.kind is FaultKind.WRONG]
    # What a boot's quick look can see, it has seen in every config that has it.
    subtle = [outcome for outcome in wrong if outcome.step.stage is Stage.OUTPUT]
    doubted = {outcome.step.config for outcome in wrong}
    if subtle:
        tried = list({outcome.step.config for outcome in outcomes})
        passed = [outcome for outcome in outcomes if not outcome.fault]
        chances = survival_chances(space, np.array(tried), [*passed, *subtle])
        pairs = zip(tried, chances, strict=True)
        doubted |= {config for config, chance in pairs if chance < MIN_CHANCE_OF_RIGHT_OUTPUT}
    return doubted
