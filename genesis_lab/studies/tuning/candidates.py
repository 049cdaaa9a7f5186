"""Pure functions that choose the candidates to try next, and those that reach the final."""

import importlib.util
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from genesis_lab.catalogue.kernel import Settings, Value
from genesis_lab.studies.tuning.folder import Candidate

# The values to try, by knob.
Space = Mapping[str, Sequence[Value]]

# The search methods. These texts are saved in `run.json`.
GRID = "the whole grid"
OPTUNA = "Optuna's choice"
SAMPLE = "a random sample"
# Optuna learns between batches, and a batch keeps the compilers busy.
OPTUNA_BATCH_SIZE = 24
# A candidate this many times slower than the best so far gets one graph replay and no more.
DROP_SLOWDOWN = 1.3


def space_size(space: Space) -> int:
    return math.prod(len(values) for values in space.values())


def choose_method(space: Space, max_candidates: int, is_timed: bool) -> str:
    """Returns GRID if the whole space may be tried, and otherwise OPTUNA or SAMPLE."""
    if space_size(space) <= max_candidates:
        return GRID
    if is_timed and importlib.util.find_spec("optuna"):
        return OPTUNA
    return SAMPLE


def is_in_space(space: Space, settings: Settings) -> bool:
    """Whether every knob has one of the space's values. A kernel's default may not."""
    return all(settings.get(knob) in values for knob, values in space.items())


def count_remaining(space: Space, max_candidates: int, tried: Sequence[Candidate]) -> int:
    """Returns how many more settings of the space one shape has to try."""
    num_tried = sum(is_in_space(space, candidate.settings) for candidate in tried)
    return min(space_size(space), max_candidates) - num_tried


def _grid_settings(space: Space) -> Iterator[Settings]:
    for values in itertools.product(*space.values()):
        yield dict(zip(space, values, strict=True))


def _random_settings(space: Space, seed: int) -> Iterator[Settings]:
    rng = random.Random(seed)
    while True:
        yield {knob: rng.choice(values) for knob, values in space.items()}


def _optuna_settings(space: Space, tried: Sequence[Candidate], count: int) -> list[Settings]:
    """Returns more suggestions than `count`, since some repeat or have been tried."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # By index, so that it knows which values are neighbours.
    distributions: dict[str, Any] = {
        knob: optuna.distributions.IntDistribution(0, len(values) - 1)
        for knob, values in space.items()
    }
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=len(tried)))
    times_us = {
        candidate.key: _screening_us(candidate) for candidate in tried if candidate.has_time
    }
    failure_penalty_us = 2 * max(times_us.values(), default=1)
    for candidate in tried:
        if is_in_space(space, candidate.settings):
            trial = optuna.trial.create_trial(
                params={
                    knob: space[knob].index(value) for knob, value in candidate.settings.items()
                },
                distributions=distributions,
                value=times_us.get(candidate.key, failure_penalty_us),
            )
            study.add_trial(trial)
    suggestions = (study.ask(distributions).params for _ in range(4 * count))
    return [{knob: space[knob][indices[knob]] for knob in space} for indices in suggestions]


def next_batch(
    space: Space, max_candidates: int, method: str, tried: Sequence[Candidate]
) -> list[Settings]:
    """Returns settings that have not been tried, or none when the shape's search is over."""
    batch_size = count_remaining(space, max_candidates, tried)
    if method == GRID:
        proposals = _grid_settings(space)
    else:
        proposals = _random_settings(space, seed=len(tried))
    if method == OPTUNA and batch_size > 0:
        batch_size = min(batch_size, OPTUNA_BATCH_SIZE)
        proposals = itertools.chain(_optuna_settings(space, tried, batch_size), proposals)

    seen = {tuple(candidate.settings.get(knob) for knob in space) for candidate in tried}
    batch: list[Settings] = []
    for settings in proposals:
        if len(batch) >= batch_size:
            break
        values = tuple(settings.values())
        if values not in seen:
            seen.add(values)
            batch.append(settings)
    return batch


def with_default_first(
    space: Space, batch: Sequence[Settings], default: Settings
) -> list[Settings]:
    """Puts the default at the head of a batch. If it is in the space, it takes another's place."""
    others = [settings for settings in batch if settings != default]
    num_others = len(batch) - 1 if is_in_space(space, default) else len(batch)
    return [default, *others[:num_others]]


def _screening_us(candidate: Candidate) -> float:
    return candidate.microseconds or 0


def _eligible(tried: Sequence[Candidate], allow_spills: bool) -> list[Candidate]:
    timed = (candidate for candidate in tried if candidate.has_time)
    return [candidate for candidate in timed if allow_spills or not candidate.spill_bytes]


def drop_cutoff_us(tried: Sequence[Candidate], allow_spills: bool) -> float:
    """Returns the time above which the next candidate is dropped."""
    times_us = map(_screening_us, _eligible(tried, allow_spills))
    return DROP_SLOWDOWN * min(times_us, default=math.inf)


def choose_finalists(tried: Sequence[Candidate], count: int, allow_spills: bool) -> list[Candidate]:
    """Returns the fastest candidates, and as their baseline the default, however slow it was."""
    fastest = sorted(_eligible(tried, allow_spills), key=_screening_us)[:count]
    defaults = [candidate for candidate in tried if candidate.is_default and candidate.has_time]
    return fastest + [default for default in defaults if default not in fastest]
