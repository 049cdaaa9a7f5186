"""Finds each ceiling at each memory setting, then tries settings between those that differ."""

from collections.abc import Iterator, Sequence

from genesis_lab.runs.servers import boot_failures, real_use
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.search import ServerSearch
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.cliff import preview, refinement
from genesis_lab.studies.cliff.cliff_boot import CliffBoot
from genesis_lab.studies.cliff.experiment import CliffExperiment, CliffRun
from genesis_lab.studies.cliff.memory_settings import (
    MemorySettingResult,
    best_per_arm,
    setting_results,
)
from genesis_lab.studies.cliff.next_boot import next_boot
from genesis_lab.studies.cliff.trials import CLIFF, is_valid_result
from genesis_lab.workloads.ceilings import BOOT


class CliffSearch(ServerSearch[CliffExperiment]):
    """Boots one server at a time: arm by arm, setting by setting, and last for real use."""

    experiment_type = CliffExperiment
    trial_kinds = (CLIFF, real_use.REAL_USE)

    def next_jobs(self, experiment: CliffExperiment, trials: Sequence[Trial]) -> list[Job]:
        boot = next(self._pending_boots(experiment, trials), None)
        return [boot.job] if boot else self._real_use_jobs(experiment, trials)[:1]

    def boots_left(self, experiment: CliffExperiment, trials: Sequence[Trial]) -> int:
        """Returns a guess, since a search cannot know. Settings yet to be chosen are left out."""
        # One boot for each side of the boot edge, and as many again to confirm.
        boots_per_setting = 2 if BOOT in experiment.ceilings and not experiment.target else 1
        if experiment.confirm:
            boots_per_setting *= 2
        unfinished = [boot.setting_result for boot in self._pending_boots(experiment, trials)]
        search_boots = sum(max(boots_per_setting - len(result.boots), 1) for result in unfinished)
        real_use_arms = {job.arm for job in self._real_use_jobs(experiment, trials)}
        if experiment.has_real_use:
            real_use_arms |= {result.arm for result in unfinished}
        return search_boots + len(real_use_arms)

    def is_valid_result(self, experiment: CliffExperiment, trial: Trial) -> bool:
        return is_valid_result(trial)

    def why_stopped(self, experiment: CliffExperiment, trials: Sequence[Trial]) -> str | None:
        """The first arm stands for the baseline, whose repeated failure stops a run."""
        return boot_failures.why_stopped(trials, next(iter(experiment.servers)))

    def preview(self, experiment: CliffExperiment, run: CliffRun | None) -> list[str]:
        trials = self.valid_trials(run) if run else []
        pending = list(self._pending_boots(experiment, trials))
        return preview.sentences(experiment, trials, pending, self.boots_left(experiment, trials))

    def _pending_boots(
        self, experiment: CliffExperiment, trials: Sequence[Trial]
    ) -> Iterator[CliffBoot]:
        """Yields the next boot of every setting that needs one."""
        for arm in experiment.servers:
            arm_trials = [trial for trial in trials if trial.arm == arm]
            yield from self._pending_boots_of_arm(experiment, arm, arm_trials)

    def _pending_boots_of_arm(
        self, experiment: CliffExperiment, arm: str, trials: Sequence[Trial]
    ) -> Iterator[CliffBoot]:
        failed = [trial for trial in CLIFF.all_in(trials) if not is_valid_result(trial)]
        # A trial that failed after its boot does not say which setting to skip.
        if any(trial.outcome == "run_failed" for trial in failed):
            return
        skipped = {trial.result["setting"] for trial in failed}
        results = {result.setting: result for result in setting_results(experiment, trials)}
        settings = list(experiment.settings)
        max_settings = len(settings) + experiment.refine
        all_finished = True
        # Refinement appends to the list while it is being read.
        for setting in settings:
            if setting not in skipped:
                result = results.get(setting) or MemorySettingResult(
                    experiment, arm, setting, experiment.length_limit_for(arm)
                )
                if boot := next_boot(result, results.values()):
                    all_finished = False
                    yield boot
            if all_finished and setting == settings[-1] and len(settings) < max_settings:
                finished = [results[tried] for tried in settings if tried in results]
                refined = refinement.next_setting(experiment, finished)
                if refined and refined not in settings:
                    settings.append(refined)

    def _real_use_jobs(self, experiment: CliffExperiment, trials: Sequence[Trial]) -> list[Job]:
        winners = best_per_arm(setting_results(experiment, trials))
        servers = {result.arm: result.safe_server for result in winners}
        return real_use.jobs(experiment, servers, trials)


SEARCH = CliffSearch()
