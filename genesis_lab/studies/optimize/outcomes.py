"""Reads what each finished step came to, from the run's trials."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.optimize import checks, jobs
from genesis_lab.studies.optimize.boot_task import BOOT, BootResult
from genesis_lab.studies.optimize.checks import Check
from genesis_lab.studies.optimize.planning.steps import Fault, Outcome, Step
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.workloads.results import TimedWorkload


@dataclass(frozen=True)
class FinishedStep:
    step: Step
    trials: Sequence[Trial]
    checks: Sequence[Check]

    @property
    def timed(self) -> BootResult | None:
        return next((trial.result for trial in BOOT.ok_in(self.trials)), None)

    @property
    def outcome(self) -> Outcome:
        faults = (Fault(check.fault, check.detail) for check in self.checks if check.fault)
        boot_speed = speed(self.timed) if self.timed else None
        return Outcome(self.step, len(self.trials), boot_speed, next(faults, None))


def workload_speed(workload: TimedWorkload) -> float:
    """Returns output tokens per second from first request to last, so that prefill counts too."""
    return sum(request["output_tokens"] for request in workload["requests"]) / workload["seconds"]


def speed(result: BootResult) -> float:
    return statistics.geometric_mean(map(workload_speed, result["workloads"]))


def pending_jobs(run: OptimizeRun) -> list[Job]:
    """Returns what the latest step has yet to boot."""
    steps = run.steps()
    return jobs.remaining(run, *steps[-1]) if steps and not run.journal.ending else []


def finished_steps(run: OptimizeRun) -> list[FinishedStep]:
    steps = run.steps()[:-1] if pending_jobs(run) else run.steps()
    return [FinishedStep(step, trials, checks.of_step(run, step, trials)) for step, trials in steps]


def outcomes(run: OptimizeRun) -> list[Outcome]:
    return [finished.outcome for finished in finished_steps(run)]
