"""The configs to weigh for the next boot: all of a small space, and a sample of a large one."""

import importlib.util
from collections.abc import Iterator, Mapping

import numpy as np

from genesis_lab.studies.optimize.planning.space import Config, Space

MAX_GRID_SIZE = 4096
SAMPLE_SIZE = 64
# A large space is searched around so many of the fastest configs.
LEADERS = 3


def _neighbours(space: Space, config: Config) -> Iterator[Config]:
    for position, choice in enumerate(space.choices):
        for level in choice.offered:
            yield (*config[:position], level, *config[position + 1 :])


def _is_offered(space: Space, config: Config) -> bool:
    return all(level in choice.offered for choice, level in zip(space.choices, config, strict=True))


def _optuna_sample(space: Space, speeds: Mapping[Config, float], seed: int) -> Iterator[Config]:
    """Yields configs that resemble the faster ones, by Optuna's TPE."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions: dict[str, optuna.distributions.BaseDistribution] = {
        choice.name: optuna.distributions.CategoricalDistribution(choice.offered)
        for choice in space.choices
    }
    # With few candidates for each, the proposals differ from one another.
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4, n_ei_candidates=2)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for config, speed in speeds.items():
        params = dict(zip(distributions, config, strict=True))
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=distributions, value=speed)
        )
    for _ in range(SAMPLE_SIZE):
        proposal = study.ask(distributions).params
        yield tuple(proposal[name] for name in distributions)


def candidates(space: Space, speeds: Mapping[Config, float], seed: int) -> np.ndarray:
    """Returns one config per row. `speeds` are those of the configs that have no fault."""
    if space.size <= MAX_GRID_SIZE:
        return np.array(list(space.configs()))
    speeds = {config: speed for config, speed in speeds.items() if _is_offered(space, config)}
    leaders = sorted(speeds, key=speeds.__getitem__, reverse=True)[:LEADERS]
    nearby = [config for leader in leaders for config in _neighbours(space, leader)]
    has_optuna = importlib.util.find_spec("optuna")
    sample = _optuna_sample(space, speeds, seed) if has_optuna else space.sample(SAMPLE_SIZE, seed)
    return np.array(list(dict.fromkeys([*speeds, *nearby, *sample])))
