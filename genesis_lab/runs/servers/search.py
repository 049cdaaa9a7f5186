"""The search of a study that boots servers. The study says only which jobs come next."""

from abc import abstractmethod
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tqdm.auto import tqdm

from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.runs.search import Budget, Progress, Search
from genesis_lab.runs.servers import boots
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.run import ServerExperimentT, ServerRun, read_trials
from genesis_lab.runs.servers.trial import Trial, TrialKind


def why_no_boot_succeeded(trials: Sequence[Trial]) -> str:
    causes = [trial.cause for trial in trials if trial.cause]
    return "No boot succeeded." + (f" The last one said: {causes[-1]}" if causes else "")


class ServerSearch(Search[ServerExperimentT, ServerRun[ServerExperimentT]]):
    unit = "boot"
    trial_kinds: ClassVar[tuple[TrialKind[Any], ...]] = ()

    @abstractmethod
    def next_jobs(self, experiment: ServerExperimentT, trials: Sequence[Trial]) -> Sequence[Job]:
        """Returns the jobs to boot together now, or none when the study is over."""

    @abstractmethod
    def boots_left(self, experiment: ServerExperimentT, trials: Sequence[Trial]) -> int:
        """Returns how many boots are to come, or the best guess."""

    def is_valid_result(self, experiment: ServerExperimentT, trial: Trial) -> bool:
        """Whether the trial counts. Any other is tried once more each time the run resumes."""
        return trial.ok

    def why_stopped(self, experiment: ServerExperimentT, trials: Sequence[Trial]) -> str | None:
        """Returns the error that makes more boots pointless, if there is one."""
        return None

    def valid_trials(self, run: ServerRun[ServerExperimentT]) -> list[Trial]:
        return [trial for trial in run.trials if self.is_valid_result(run.experiment, trial)]

    def read(
        self, folder: Path, header: Mapping[str, Any], experiment: ServerExperimentT
    ) -> ServerRun[ServerExperimentT]:
        return ServerRun(
            folder,
            experiment,
            header["rig"],
            header["commit"],
            header["created"],
            trials=read_trials(folder, self.trial_kinds),
            revisions=header.get("revisions", {}),
            format=header["format"],
        )

    def check_rig(self, experiment: ServerExperimentT) -> dict[str, Any]:
        return boots.checked_rig(experiment)

    def start(
        self,
        folder: Path,
        experiment: ServerExperimentT,
        this_rig: dict[str, Any],
        previous: ServerRun[ServerExperimentT] | None,
    ) -> ServerRun[ServerExperimentT]:
        if previous and self.has_results(previous):
            return previous
        failed_trials = previous.trials if previous else []
        return ServerRun(folder, experiment, this_rig, rig.commit(), folders.now(), failed_trials)

    def steps(
        self, run: ServerRun[ServerExperimentT], budget: Budget
    ) -> Generator[Progress, None, None]:
        experiment = run.experiment
        trials = self.valid_trials(run)
        while jobs := self.next_jobs(experiment, trials):
            total = len(trials) + self.boots_left(experiment, trials)
            yield Progress(len(trials), total, "; ".join(job.label for job in jobs))
            for trial in boots.run_together(boots.pin_revisions(jobs, run), run):
                trials.append(trial)
                if not self.is_valid_result(experiment, trial):
                    tqdm.write(f"{trial.id} failed: {trial.cause}")
            if self.why_stopped(experiment, trials):
                return

    def has_results(self, run: ServerRun[ServerExperimentT]) -> bool:
        return bool(self.valid_trials(run))

    def is_finished(self, run: ServerRun[ServerExperimentT]) -> bool:
        return self.has_results(run) and not self.next_jobs(run.experiment, self.valid_trials(run))

    def preview(
        self, experiment: ServerExperimentT, run: ServerRun[ServerExperimentT] | None
    ) -> list[str]:
        count = self.boots_left(experiment, self.valid_trials(run) if run else [])
        return [f"Model: {experiment.model}. Boots: {count}."]

    def why_nothing_measured(self, run: ServerRun[ServerExperimentT]) -> str | None:
        return None if self.has_results(run) else why_no_boot_succeeded(run.trials)
