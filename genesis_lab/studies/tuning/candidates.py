"""Pure: given the candidates so far, those to try next, and those that reach the final."""

import importlib.util
import itertools
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from genesis_lab.catalogue.kernel import Settings, Value
from genesis_lab.studies.tuning.folder import DROPPED, TIMED, Candidate

Space = Mapping[str, Sequence[Value]]
GRID, OPTUNA, SAMPLE = "the whole grid", "Optuna's choice", "a random sample"
# Optuna learns between batches, and a batch keeps the compilers busy.
BATCH = 24
# A candidate this many times slower than the best so far gets one replay and no more.
HOPELESS = 1.3


def size(space: Space) -> int:
    return math.prod(map(len, space.values()))


def method(space: Space, limit: int, is_timed: bool) -> str:
    if size(space) <= limit:
        return GRID
    return OPTUNA if is_timed and importlib.util.find_spec("optuna") else SAMPLE


def inside(space: Space, settings: Settings) -> bool:
    return all(settings.get(knob) in values for knob, values in space.items())


def remaining(space: Space, limit: int, tried: Sequence[Candidate]) -> int:
    return min(size(space), limit) - sum(inside(space, c.settings) for c in tried)


def _suggested(space: Space, tried: Sequence[Candidate], count: int) -> list[Settings]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # By index, so that it knows which values are neighbours.
    axes: dict[str, Any] = {
        knob: optuna.distributions.IntDistribution(0, len(values) - 1)
        for knob, values in space.items()
    }
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=len(tried)))
    times = {c.key: c.microseconds or 0 for c in tried if c.outcome in (TIMED, DROPPED)}
    failure = 2 * max(times.values(), default=1)
    for candidate in tried:
        if inside(space, candidate.settings):
            params = {k: space[k].index(value) for k, value in candidate.settings.items()}
            value = times.get(candidate.key, failure)
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=axes, value=value)
            )
    asked = (study.ask(axes).params for _ in range(4 * count))
    return [{knob: space[knob][params[knob]] for knob in space} for params in asked]


def next_batch(space: Space, limit: int, how: str, tried: Sequence[Candidate]) -> list[Settings]:
    count = remaining(space, limit, tried)
    proposals: Any
    if how == GRID:
        proposals = (dict(zip(space, v, strict=True)) for v in itertools.product(*space.values()))
    else:
        chance = random.Random(len(tried))
        proposals = ({k: chance.choice(v) for k, v in space.items()} for _ in itertools.count())
        if how == OPTUNA and count > 0:
            count = min(count, BATCH)
            proposals = itertools.chain(_suggested(space, tried, count), proposals)
    seen, batch = {tuple(map(c.settings.get, space)) for c in tried}, list[Settings]()
    for settings in proposals:
        if len(batch) >= count:
            break
        if tuple(settings.values()) not in seen:
            seen.add(tuple(settings.values()))
            batch.append(settings)
    return batch


def hopeless_microseconds(tried: Sequence[Candidate], allow_spills: bool) -> float:
    times = [c.microseconds or 0 for c in _eligible(tried, allow_spills)]
    return HOPELESS * min(times, default=math.inf)


def _eligible(tried: Sequence[Candidate], allow_spills: bool) -> list[Candidate]:
    right = (candidate for candidate in tried if candidate.outcome in (TIMED, DROPPED))
    return [candidate for candidate in right if allow_spills or not candidate.spill_bytes]


def finalists(tried: Sequence[Candidate], count: int, allow_spills: bool) -> list[Candidate]:
    """The fastest, and the default however slow it was, as their baseline."""
    best = sorted(_eligible(tried, allow_spills), key=lambda c: c.microseconds or 0)[:count]
    return best + [c for c in _eligible(tried, True) if c.is_default and c not in best]
