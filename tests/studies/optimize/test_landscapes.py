"""The strategy on made-up landscapes. The benchmark records the same on other, and more, seeds."""

import sys

import numpy as np
import pytest

from benchmarks import landscapes
from genesis_lab.studies.optimize.planning import candidates
from genesis_lab.studies.optimize.planning.ranking import Forecast
from genesis_lab.studies.optimize.planning.space import Choice, Level, Space
from genesis_lab.studies.optimize.planning.steps import (
    Ending,
    Fault,
    FaultKind,
    Outcome,
    Stage,
    Step,
)
from genesis_lab.studies.optimize.planning.strategy import Strategy
from genesis_lab.studies.optimize.planning.suspects import survival_chances


def test_nine_times_in_ten_it_comes_within_three_percent_of_the_best_in_25_boots():
    found = landscapes.tally(range(200))
    assert found["near_best_in_budget"] >= 180 and found["wrong_picks"] == 0


def test_wrong_output_that_only_the_output_check_sees_is_never_picked():
    found = landscapes.tally(range(50), is_garbled=False)
    assert found["wrong_picks"] == 0 and found["near_best"] >= 30


def test_it_claims_a_gain_that_is_not_there_at_most_once_in_twenty():
    found = landscapes.tally(range(200), has_a_gain=False)
    assert found["false_gains"] <= 10 and found["wrong_picks"] == 0


def test_the_landscapes_have_what_they_promise():
    for seed in range(20):
        landscape = landscapes.draw(seed)
        assert landscape.dead and landscape.wrong
    drawn = map(landscapes.draw, range(20))
    assert sum(max(land.log_speeds.values()) > land.best for land in drawn) >= 15


def test_a_level_is_blamed_once_the_others_are_cleared():
    space = landscapes.SPACE
    died = Outcome(Step(Stage.SEARCH, (1, 2, 0, 0, 0)), fault=Fault(FaultKind.MEMORY, ""))
    passed = [Outcome(Step(Stage.SEARCH, c), speed=1) for c in (space.yours, (1, 0, 0, 0, 0))]
    configs = np.array([(1, 2, 0, 0, 0), (2, 2, 3, 1, 1), (2, 1, 3, 1, 1)])
    itself, same_cache, other_cache = survival_chances(space, configs, [*passed, died])
    assert itself == 0 and 0 < same_cache < 0.5 and other_cache == 1


@pytest.mark.parametrize("has_optuna", [True, False])
def test_a_space_too_large_for_a_grid_is_searched_with_optuna_or_without(monkeypatch, has_optuna):
    if not has_optuna:
        monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.setattr(candidates, "SAMPLE_SIZE", 16)
    levels = tuple(Level(str(n), family="n", position=n / 2) for n in range(4))
    space = Space(tuple(Choice(str(n), levels, (0, 1, 2, 3), 0.1) for n in range(8)))
    assert space.size > candidates.MAX_GRID_SIZE

    def speed(config):
        return 1.1 ** config[0] * 1.05 ** config[1] * 0.95 ** config[2]

    outcomes = []
    while not isinstance(
        step := Strategy(space, outcomes, lambda _: Forecast(), 40, 2, 0).next_step(), Ending
    ):
        outcomes.append(Outcome(step, speed=speed(step.config) * (1 + len(outcomes) % 2 / 500)))
    assert step.winner[:3] == (3, 3, 0)
