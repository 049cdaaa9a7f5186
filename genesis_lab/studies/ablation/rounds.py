"""Boots every arm once a round, then boots references to score what the arms said."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from genesis_lab.runs.checks import perplexity_jobs, references
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.servers import boot_failures, real_use
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.ablation import samples
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.workloads.timing import Timing


def timing_job(experiment: AblationExperiment, arm: str, round_: int) -> Job:
    server = experiment.servers[arm]
    # Another install's vLLM may lack the option.
    if not (server.url or server.python or server.container):
        # Without it, vLLM logs only a kernel's first compile, which the warm-up may have had.
        server = replace(server, engine={"jit_monitor_verbose": True} | server.engine)
    task = Timing(experiment.timed_workloads_of(arm), round_)
    return Job(TIMING.name, arm, round_, server, task)


def _timing_jobs_left(experiment: AblationExperiment, trials: Sequence[Trial]) -> list[Job]:
    done = {(trial.arm, trial.round) for trial in TIMING.all_in(trials)}
    jobs = [
        timing_job(experiment, arm, round_)
        for round_, arms in enumerate(experiment.schedule, 1)
        for arm in arms
        if (arm, round_) not in done
    ]
    # A run that may stop early is looked at only between rounds.
    rounds_begun = {round_ for _, round_ in done}
    is_between_rounds = not any(job.round in rounds_begun for job in jobs)
    if jobs and is_between_rounds and samples.is_decided(experiment, trials):
        return []
    return jobs


def next_jobs(experiment: AblationExperiment, trials: Sequence[Trial]) -> list[Job]:
    jobs = _timing_jobs_left(experiment, trials)
    if jobs and experiment.side_by_side:
        return [job for job in jobs if job.round == jobs[0].round]
    if len(boot_failures.unexplained(trials, experiment.baseline_arm)) == 1:
        # Its second boot shows whether the run can go on, so it does not wait for its round.
        jobs.sort(key=lambda job: job.arm != experiment.baseline_arm)
    jobs = jobs or references.jobs(experiment, trials) or perplexity_jobs.jobs(experiment, trials)
    if jobs and experiment.side_by_side:
        return jobs[: len(experiment.servers)]
    return (jobs or real_use.jobs(experiment, experiment.servers, trials))[:1]


def next_rounds(experiment: AblationExperiment, trials: Sequence[Trial]) -> list[list[Job]]:
    """Returns groups of jobs that may run at the same time, each on GPUs of its own."""
    rounds = itertools.groupby(_timing_jobs_left(experiment, trials), lambda job: job.round)
    return [list(jobs) for _, jobs in rounds] or [[job] for job in next_jobs(experiment, trials)]


def boots_left(experiment: AblationExperiment, trials: Sequence[Trial]) -> int:
    timing_boots = len(_timing_jobs_left(experiment, trials))
    return (
        timing_boots
        + references.boots_left(experiment, trials, is_timing=bool(timing_boots))
        + len(perplexity_jobs.jobs(experiment, trials))
        + len(real_use.jobs(experiment, experiment.servers, trials))
    )
