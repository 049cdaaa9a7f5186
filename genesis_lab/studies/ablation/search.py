"""Which jobs an ablation runs next: those of its rounds, or of a blame's bisection."""

from collections.abc import Generator, Sequence
from typing import Any

from genesis_lab.runs.checks.trials import PERPLEXITY, SCORING, TIMING
from genesis_lab.runs.search import Budget, Progress
from genesis_lab.runs.servers import boot_failures, cluster
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.real_use import REAL_USE
from genesis_lab.runs.servers.search import ServerSearch
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.ablation import blame, preview, rounds
from genesis_lab.studies.ablation.experiment import AblationExperiment, AblationRun


class AblationSearch(ServerSearch[AblationExperiment]):
    experiment_type = AblationExperiment
    trial_kinds = (TIMING, SCORING, PERPLEXITY, REAL_USE)

    def next_jobs(self, experiment: AblationExperiment, trials: Sequence[Trial]) -> list[Job]:
        if experiment.design == "blame":
            return blame.next_jobs(experiment, trials)
        return rounds.next_jobs(experiment, trials)

    def boots_left(self, experiment: AblationExperiment, trials: Sequence[Trial]) -> int:
        if experiment.design == "blame":
            return blame.boots_left(experiment, trials)
        return rounds.boots_left(experiment, trials)

    def is_valid_result(self, experiment: AblationExperiment, trial: Trial) -> bool:
        """To a blame, an arm that fails to boot is a result."""
        return trial.ok or (experiment.design == "blame" and trial.kind == TIMING.name)

    def why_stopped(self, experiment: AblationExperiment, trials: Sequence[Trial]) -> str | None:
        if experiment.design == "blame":
            return None
        return boot_failures.why_stopped(trials, experiment.baseline_arm)

    def check_rig(self, experiment: AblationExperiment) -> dict[str, Any]:
        return cluster.driver_rig(experiment) if experiment.ray else super().check_rig(experiment)

    def steps(self, run: AblationRun, budget: Budget) -> Generator[Progress, None, None]:
        if run.experiment.ray:
            return cluster.steps(self, run, budget, rounds.next_rounds, run.experiment.side_by_side)
        return super().steps(run, budget)

    def preview(self, experiment: AblationExperiment, run: AblationRun | None) -> list[str]:
        trials = self.valid_trials(run) if run else []
        return preview.sentences(experiment, trials, self.boots_left(experiment, trials))

    def check_overrides(self, experiment: AblationExperiment, overridden: set[str]) -> None:
        """An experiment that names idle patches itself may mean to, and gets only a warning."""
        if "patches" in overridden:
            preview.refuse_if_nothing_can_engage(experiment)

    def for_analysis(self, run: AblationRun) -> AblationRun:
        return blame.with_tried_arms(run)


SEARCH = AblationSearch()
