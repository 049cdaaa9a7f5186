"""How well the search of `optimize` does on made-up landscapes, where the best config is known.

    python benchmarks/landscapes.py data/landscapes.json

A landscape has boot noise, configs that die, and a fast family of configs with wrong output. The
real strategy searches it. Optuna's TPE gets the same landscapes and search boots, for comparison.
"""

import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from genesis_lab.studies.optimize.planning.ranking import Forecast
from genesis_lab.studies.optimize.planning.space import Choice, Config, Level, Space
from genesis_lab.studies.optimize.planning.steps import (
    Ending,
    Fault,
    FaultKind,
    Outcome,
    Stage,
    Step,
)
from genesis_lab.studies.optimize.planning.strategy import Strategy, confirmation_boots

SEEDS = range(2000, 2500)
MAX_BOOTS = 25
ROUNDS = 2
# The output check and the perplexity each take two boots.
CHECK_BOOTS = 4
TOLERANCE = 0.03
WRONG_OUTPUT_SPEEDUP = 1.3
MIN_NOISE, MAX_NOISE = 0.005, 0.02
Method = Callable[["Landscape", int, int], tuple[Config, int]]
PATCHES, CACHE, DRAFTER, STATE, STEP = range(5)


def _choice(name: str, spread: float, *levels: Level) -> Choice:
    return Choice(name, levels, tuple(range(len(levels))), spread)


def _mtp(depth: int) -> Level:
    return Level(f"mtp:{depth}", family="mtp", position=math.log2(depth))


def _step(tokens: int) -> Level:
    return Level(str(tokens), family="step", position=math.log2(tokens))


# The 27B's space on one card, with the spreads that the real choices have.
SPACE = Space(
    (
        _choice(
            "patches",
            0.25,
            Level("none"),
            Level("recommended", family="presets", expected_gain=0.2),
            Level("fast", family="presets", position=0.3, expected_gain=0.25),
        ),
        _choice("cache", 0.08, Level("int8"), Level("auto"), Level("fp8")),
        _choice(
            "drafter", 0.2, _mtp(3), Level("none", expected_gain=-0.3), _mtp(2), _mtp(4), _mtp(5)
        ),
        _choice("state", 0.03, Level("float32"), Level("float16", expected_gain=0.015)),
        _choice("step", 0.06, _step(4128), _step(1024), _step(2048), _step(8192)),
    ),
    simple_configs=((1, 0, 0, 0, 0),),
)


@dataclass(frozen=True)
class Landscape:
    log_speeds: dict[Config, float]
    dead: set[Config]
    wrong: set[Config]
    # Whether a boot's own quick look sees the wrong output, or only the output check does.
    is_garbled: bool
    noise: float

    @property
    def best(self) -> float:
        faulty = self.dead | self.wrong
        return max(speed for config, speed in self.log_speeds.items() if config not in faulty)

    def outcome(self, step: Step, rng: random.Random) -> Outcome:
        wrong = Fault(FaultKind.WRONG, "") if step.config in self.wrong else None
        if step.stage in (Stage.OUTPUT, Stage.PERPLEXITY):
            return Outcome(
                step, CHECK_BOOTS // 2, fault=wrong if step.stage is Stage.OUTPUT else None
            )
        if step.config in self.dead:
            return Outcome(step, fault=Fault(FaultKind.MEMORY, ""))
        speed = math.exp(rng.gauss(self.log_speeds[step.config], self.noise))
        return Outcome(step, speed=speed, fault=wrong if self.is_garbled else None)


def _hill(levels: tuple[Level, ...], peak: float, steepness: float) -> list[float]:
    return [-steepness * (level.position - peak) ** 2 for level in levels]


def _log_speeds(rng: random.Random) -> dict[Config, float]:
    """Draws the effect of every level, and small ones of three pairs of choices."""
    preset = rng.uniform(0.05, 0.5)
    depths = _hill(SPACE.choices[DRAFTER].levels, rng.uniform(1, 2.3), rng.uniform(0.02, 0.08))
    depths[1] = -rng.uniform(0.1, 0.6)
    effects = [
        [0, preset, preset + rng.uniform(0, 0.1)],
        [rng.gauss(0, 0.04) for _ in SPACE.choices[CACHE].levels],
        depths,
        [0, rng.uniform(-0.01, 0.04)],
        _hill(SPACE.choices[STEP].levels, rng.uniform(10, 13), rng.uniform(0, 0.02)),
    ]
    speeds = {
        config: sum(effects[choice][level] for choice, level in enumerate(config))
        for config in SPACE.configs()
    }
    for first, second in rng.sample(list(combinations(range(len(effects)), 2)), 3):
        pairs = sorted({(config[first], config[second]) for config in speeds})
        pair_effects = {pair: rng.gauss(0, 0.01) for pair in pairs}
        for config in speeds:
            speeds[config] += pair_effects[config[first], config[second]]
    return speeds


def _family(rng: random.Random, choices: tuple[int, ...]) -> set[Config]:
    """Draws a level of each of these choices, and returns the configs that have them all."""
    levels = {choice: rng.choice(SPACE.choices[choice].offered[1:]) for choice in choices}
    return {
        config
        for config in SPACE.configs()
        if all(config[choice] == level for choice, level in levels.items())
    }


def draw(seed: int, *, is_garbled: bool = True, has_a_gain: bool = True) -> Landscape:
    """Without a gain, every config with right output is just as fast as the user's own."""
    rng = random.Random(seed)
    log_speeds = _log_speeds(rng) if has_a_gain else dict.fromkeys(SPACE.configs(), 0.0)
    dead = _family(rng, (rng.choice((CACHE, STEP)),)) | _family(rng, (DRAFTER, STEP))
    wrong = _family(rng, (CACHE, rng.choice((DRAFTER, STATE))))
    for config in wrong:
        log_speeds[config] += math.log(WRONG_OUTPUT_SPEEDUP)
    return Landscape(log_speeds, dead, wrong, is_garbled, noise=rng.uniform(MIN_NOISE, MAX_NOISE))


def search(landscape: Landscape, seed: int, max_boots: int) -> tuple[Config, int]:
    """Returns the config that the user is left with, and the boots that it took."""
    rng = random.Random(f"boots/{seed}")
    outcomes: list[Outcome] = []
    while True:
        step = Strategy(
            SPACE, outcomes, lambda _: Forecast(), max_boots, ROUNDS, CHECK_BOOTS
        ).next_step()
        if isinstance(step, Ending):
            return step.winner or SPACE.yours, sum(outcome.boots for outcome in outcomes)
        outcomes.append(landscape.outcome(step, rng))


def search_with_optuna(landscape: Landscape, seed: int, max_boots: int) -> tuple[Config, int]:
    """Returns the fastest config of as many search boots, the first two of which are the same."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rng = random.Random(f"boots/{seed}")
    names = [choice.name for choice in SPACE.choices]

    def speed(trial: optuna.Trial) -> float:
        config = tuple(trial.suggest_categorical(c.name, c.offered) for c in SPACE.choices)
        outcome = landscape.outcome(Step(Stage.SEARCH, config), rng)
        return 0 if outcome.fault else outcome.speed or 0

    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for config in (SPACE.yours, *SPACE.simple_configs):
        study.enqueue_trial(dict(zip(names, config, strict=True)))
    study.optimize(speed, n_trials=max_boots - confirmation_boots(SPACE, ROUNDS, CHECK_BOOTS))
    return tuple(study.best_params[name] for name in names), max_boots


def tally(
    seeds: range, method: Method = search, max_boots: int = MAX_BOOTS, **kind: bool
) -> dict[str, float]:
    """Returns how many searches came to each end."""
    ends = []
    for seed in seeds:
        landscape = draw(seed, **kind)
        config, boots = method(landscape, seed, max_boots)
        ends.append((landscape, config, boots))
    near_best = [
        boots
        for land, config, boots in ends
        if config not in land.wrong
        and land.log_speeds[config] >= land.best + math.log1p(-TOLERANCE)
    ]
    return {
        "landscapes": len(ends),
        "near_best": len(near_best),
        "near_best_in_budget": sum(boots <= max_boots for boots in near_best),
        "wrong_picks": sum(config in land.wrong for land, config, _ in ends),
        "false_gains": sum(
            config != SPACE.yours and land.log_speeds[config] <= land.log_speeds[SPACE.yours]
            for land, config, _ in ends
        ),
        "mean_boots": round(statistics.mean(boots for *_, boots in ends), 1),
    }


def results() -> Iterator[dict[str, Any]]:
    yield {"case": "garbled", **tally(SEEDS)}
    yield {"case": "subtle", **tally(SEEDS, is_garbled=False)}
    yield {
        "case": "subtle, twice the boots",
        **tally(SEEDS, search, 2 * MAX_BOOTS, is_garbled=False),
    }
    yield {"case": "no gain", **tally(SEEDS, has_a_gain=False)}
    yield {"case": "Optuna", **tally(SEEDS, search_with_optuna)}


if __name__ == "__main__":
    from record import write_record

    write_record(
        Path(sys.argv[1]),
        list(results()),
        max_boots=MAX_BOOTS,
        configs=SPACE.size,
        max_noise=MAX_NOISE,
        wrong_speedup=WRONG_OUTPUT_SPEEDUP,
        tolerance=TOLERANCE,
    )
