"""What a run found, gathered once for its sentences, tables and figure."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from genesis_lab.studies.optimize import checks, outcomes
from genesis_lab.studies.optimize.boot_task import BootResult
from genesis_lab.studies.optimize.checks import Check, Increase
from genesis_lab.studies.optimize.outcomes import FinishedStep
from genesis_lab.studies.optimize.planning import gains
from genesis_lab.studies.optimize.planning.gains import Gain
from genesis_lab.studies.optimize.planning.space import Config
from genesis_lab.studies.optimize.planning.steps import Fault, Stage
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.workloads.results import TimedWorkload

WINNER, OWN, SIMPLE, FINALIST, TRIED = "winner", "yours", "simple", "finalist", "tried"


def decode_speed(workload: TimedWorkload) -> float | None:
    """Returns one stream's tokens per second after its first, or None if all came at once."""
    requests = workload["requests"]
    seconds = sum(request["decode_seconds"] for request in requests)
    return sum(request["decode_tokens"] for request in requests) / seconds if seconds else None


def first_token_seconds(workload: TimedWorkload) -> float:
    return statistics.mean(request["first_token_seconds"] for request in workload["requests"])


def first_token_rate(workload: TimedWorkload) -> float:
    """Returns the inverse of the wait, so that a larger ratio is better here too."""
    return 1 / first_token_seconds(workload)


@dataclass(frozen=True)
class ConfigResult:
    name: str
    config: Config
    role: str
    # The geometric mean over its boots.
    speed: float | None
    boots: int
    cache_tokens: int | None
    quick_increase: Increase | None
    fault: Fault | None


class Results:
    def __init__(self, run: OptimizeRun) -> None:
        self.run = run
        self.steps = outcomes.finished_steps(run)
        self.yours = run.journal.space.yours
        self.ending = run.journal.ending
        self.winner = self.ending.winner if self.ending else None
        self.contenders = self.ending.contenders if self.ending else ()

    def _steps_of(self, config: Config) -> list[FinishedStep]:
        return [finished for finished in self.steps if finished.step.config == config]

    def _role(self, config: Config) -> str:
        roles = {
            WINNER: config == self.winner,
            OWN: config == self.yours,
            SIMPLE: config in self.run.journal.space.simple_configs,
            FINALIST: any(finished.step.finalist == config for finished in self.steps),
        }
        return next((role for role, holds in roles.items() if holds), TRIED)

    def _config_result(self, config: Config) -> ConfigResult:
        steps = self._steps_of(config)
        timed = [finished.timed for finished in steps if finished.timed]
        faults = (finished.outcome.fault for finished in steps)
        return ConfigResult(
            name=self.run.name_of(config),
            config=config,
            role=self._role(config),
            speed=statistics.geometric_mean(map(outcomes.speed, timed)) if timed else None,
            boots=len(timed),
            cache_tokens=timed[0].get("cache_tokens") if timed else None,
            quick_increase=checks.quick_increase(self.run, timed[0]) if timed else None,
            fault=next(filter(None, faults), None),
        )

    @cached_property
    def configs(self) -> dict[Config, ConfigResult]:
        tried = dict.fromkeys(finished.step.config for finished in self.steps)
        return {config: self._config_result(config) for config in tried}

    @property
    def simple(self) -> Config | None:
        """The user's config with `recommended` added, if it was among the contenders."""
        simple_configs = self.run.journal.space.simple_configs
        return next((config for config in self.contenders if config in simple_configs), None)

    def checks_of(self, config: Config) -> list[Check]:
        """Returns the config's latest check of each name."""
        steps = self._steps_of(config)
        return list({check.name: check for finished in steps for check in finished.checks}.values())

    def rounds(self) -> list[tuple[Config, BootResult]]:
        """Returns the contenders' fresh boots."""
        return [
            (finished.step.config, finished.timed)
            for finished in self.steps
            if finished.step.stage is Stage.ROUND and finished.timed
            if finished.step.config in self.contenders
        ]

    def gains(
        self, baseline: Config, measure: Callable[[BootResult], float | None] = outcomes.speed
    ) -> dict[Config, Gain]:
        values = ((config, measure(result)) for config, result in self.rounds())
        return gains.ratios([(config, value) for config, value in values if value], baseline)

    def workload_gains(
        self, index: int, measure: Callable[[TimedWorkload], float | None]
    ) -> dict[Config, Gain]:
        """Returns the contenders' ratios to the user's config, on one workload."""
        return self.gains(self.yours, lambda result: measure(result["workloads"][index]))
