"""The next step of a search, as a function of the outcomes so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from genesis_lab.studies.optimize.planning.gains import gains
from genesis_lab.studies.optimize.planning.ranking import Forecaster, Pick, Ranking
from genesis_lab.studies.optimize.planning.space import Config, Space
from genesis_lab.studies.optimize.planning.steps import (
    Ending,
    FaultKind,
    Outcome,
    Stage,
    Step,
    Stop,
)

# Once no boot is expected to gain this fraction, only the best config's neighbours are tried.
MIN_IMPROVEMENT = 0.001
# The simple config wins unless the finalist is so many times as fast.
MIN_RATIO_OVER_SIMPLE = 1.01
# A config that leads all whose output is trusted by more than this is checked at once.
MAX_UNCHECKED_RATIO = 1.15
# With fewer boots left to search, that check would come too late to change the search's course.
MIN_BOOTS_TO_RECOVER = 6
# After so many have failed, or two and the time is up, only the simple config is left.
MAX_FINALISTS = 5
# The user's config, the simple one and the finalist.
MAX_CONTENDERS = 3


def confirmation_boots(space: Space, rounds: int, check_boots: int) -> int:
    contenders = MAX_CONTENDERS if space.simple_configs else MAX_CONTENDERS - 1
    return contenders * rounds + check_boots


@dataclass(frozen=True)
class Strategy:
    space: Space
    outcomes: Sequence[Outcome]
    forecast: Forecaster
    # The boots for the search and one confirmation. A finalist that fails costs more.
    max_boots: int
    rounds: int
    # What the output check and the perplexity take.
    check_boots: int

    def next_step(self) -> Step | Ending:
        for config in (self.space.yours, self._simple):
            if config and not self._outcomes_of(config):
                return Step(Stage.SEARCH, config)
        finalist = self.outcomes[-1].step.finalist
        if finalist and self._is_healthy(finalist):
            return self._confirm(finalist)
        if self._next_to_try and self._search_boots_left > 0:
            if suspect := self._too_fast_to_trust():
                return Step(Stage.OUTPUT, suspect)
            return Step(Stage.SEARCH, self._next_to_try.config)
        finalist = self._nominate()
        return self._confirm(finalist) if finalist else self._ending(None, contenders=())

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self.space, self.outcomes, self.forecast)

    def _outcomes_of(self, config: Config) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.step.config == config]

    def _is_healthy(self, config: Config) -> bool:
        return not any(outcome.fault for outcome in self._outcomes_of(config))

    @cached_property
    def _simple(self) -> Config | None:
        """The user's config with `recommended` added. The finalist has to beat that too."""
        untried = []
        for config in self.space.simple_configs:
            faults = [outcome.fault for outcome in self._outcomes_of(config) if outcome.fault]
            if not self._outcomes_of(config):
                untried.append(config)
            elif not faults:
                return config
            elif faults[0].kind is not FaultKind.MEMORY:
                return None
        chances = {config: self.forecast(config).chance for config in untried}
        return max(filter(chances.get, untried), key=chances.__getitem__, default=None)

    @property
    def _next_to_try(self) -> Pick | None:
        pick = self._ranking.most_promising
        return pick if pick and pick.score >= MIN_IMPROVEMENT else self._ranking.untried_neighbour

    @property
    def _boots_left(self) -> int:
        return self.max_boots - sum(outcome.boots for outcome in self.outcomes)

    @property
    def _search_boots_left(self) -> int:
        has_a_healthy_config = any(self._is_healthy(o.step.config) for o in self.outcomes)
        reserved = confirmation_boots(self.space, self.rounds, self.check_boots)
        return self._boots_left - (reserved if has_a_healthy_config else 0)

    def _too_fast_to_trust(self) -> Config | None:
        """Returns a leader to check now, since a search that follows wrong output is wasted."""
        leader = self._ranking.leader
        checked = (o.step.config for o in self.outcomes if o.step.stage is Stage.OUTPUT)
        trusted = filter(self._is_healthy, filter(None, [self.space.yours, self._simple, *checked]))
        if leader is None or not self.check_boots or self._search_boots_left < MIN_BOOTS_TO_RECOVER:
            return None
        ratios = [self._ranking.expected_ratio(leader, config) for config in trusted]
        return leader if min(ratios, default=math.inf) > MAX_UNCHECKED_RATIO else None

    def _nominate(self) -> Config | None:
        failed = {outcome.step.finalist for outcome in self.outcomes} - {None}
        is_overdue = len(failed) > 1 and self._boots_left <= 0
        if is_overdue or len(failed) >= MAX_FINALISTS:
            return self._simple
        pick = self._ranking.finalist()
        return pick.config if pick else None

    def _confirm(self, finalist: Config) -> Step | Ending:
        yours = self.space.yours
        was_timed = any(outcome.speed for outcome in self._outcomes_of(yours))
        entrants = [finalist, yours if was_timed else None, self._simple]
        contenders = tuple(dict.fromkeys(filter(None, entrants)))
        # The finalist's own tests go first, since a fault would make the other boots needless.
        steps = [Step(Stage.ROUND, finalist, 1), Step(Stage.OUTPUT, finalist)]
        for round_ in range(1, self.rounds + 1):
            # To and fro, so that a machine that drifts favours none.
            order = contenders if round_ % 2 else reversed(contenders)
            steps += [Step(Stage.ROUND, config, round_) for config in order]
        if step := self._first_undone(steps, finalist):
            return step

        leader = self._leader(finalist)
        must_be_faster = self._is_healthy(yours)
        if must_be_faster and not gains(self.outcomes, contenders, yours)[leader].is_confirmed:
            return self._ending(None, contenders)
        checks = [Step(Stage.OUTPUT, leader), Step(Stage.PERPLEXITY, leader)]
        return self._first_undone(checks, finalist) or self._ending(leader, contenders)

    def _first_undone(self, steps: Sequence[Step], finalist: Config) -> Step | None:
        """What was done for an earlier finalist counts too, and what the search did does not."""
        done = {replace(o.step, finalist=None) for o in self.outcomes if o.step.finalist}
        return next((replace(step, finalist=finalist) for step in steps if step not in done), None)

    def _leader(self, finalist: Config) -> Config:
        simple = self._simple
        if simple is None or simple == finalist:
            return finalist
        is_faster = self._ranking.expected_ratio(finalist, simple) >= MIN_RATIO_OVER_SIMPLE
        return finalist if is_faster else simple

    def _ending(self, winner: Config | None, contenders: tuple[Config, ...]) -> Ending:
        if self._ranking.most_promising is None:
            return Ending(winner, contenders, Stop.EXHAUSTED)
        # With boots to spare, it was only the rounds that made another config look worth trying.
        was_cut_short = self._next_to_try and self._search_boots_left <= 0
        return Ending(winner, contenders, Stop.BUDGET if was_cut_short else Stop.CONVERGED)
