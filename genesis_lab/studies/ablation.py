"""Boots every arm once a round, then boots a reference to score what the arms said."""

import itertools
from collections.abc import Iterator, Sequence

from genesis_lab.overlay.plugin import PREFIXES
from genesis_lab.runs.boots import Job
from genesis_lab.runs.experiment import Experiment
from genesis_lab.runs.folder import Trial
from genesis_lab.server import options
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies import boot_failures, real_use, samples
from genesis_lab.studies.samples import SCORING, TIMING
from genesis_lab.workloads.scoring import REFERENCE_ENGINE, Answer, Scoring
from genesis_lab.workloads.timing import Timing


def why_unchecked(experiment: Experiment, arm: str) -> str | None:
    server = experiment.servers[arm]
    reasons = {
        "a server that was already running": server.url,
        "dummy weights": server.dummy_weights,
        "synthetic acceptance": server.synthetic_acceptance,
        "every workload is sampled": all(workload.temperature for workload in experiment.workloads),
    }
    return next((why for why, holds in reasons.items() if holds), None)


def reference_for(experiment: Experiment, arm: ServerSpec) -> ServerSpec:
    """The experiment's checkpoint with the arm's cache type, no speculation and no patches."""
    plain = {"speculative_config": None, "kv_cache_dtype": arm.engine.get("kv_cache_dtype")}
    engine = options.merged(
        experiment.engine, plain | REFERENCE_ENGINE | experiment.reference.engine
    )
    env = {k: v for k, v in experiment.env.items() if not k.startswith(PREFIXES)}
    inside = experiment.container.spec if experiment.container else None
    return ServerSpec(experiment.reference.model or experiment.model, engine, env, container=inside)


def timing_job(experiment: Experiment, arm: str, round_: int) -> Job:
    return Job(TIMING, arm, round_, experiment.servers[arm], Timing(experiment.workloads, round_))


def _timing_jobs(experiment: Experiment, trials: Sequence[Trial]) -> list[Job]:
    done = {(trial.arm, trial.round) for trial in trials if trial.kind == TIMING}
    jobs = [
        timing_job(experiment, arm, round_)
        for round_, arms in enumerate(experiment.schedule, 1)
        for arm in arms
        if (arm, round_) not in done
    ]
    # A sweep is looked at only between rounds.
    begun = {round_ for _, round_ in done}
    unfinished = [job for job in jobs if job.round in begun]
    return [] if jobs and not unfinished and samples.is_decided(experiment, trials) else jobs


def _answers(experiment: Experiment, trial: Trial) -> Iterator[Answer]:
    assert trial.round is not None
    for workload, result in zip(experiment.workloads, trial.result["workloads"], strict=True):
        for number, request in enumerate([] if workload.temperature else result["requests"]):
            tokens = tuple(request["token_ids"])
            yield Answer(trial.id, workload, trial.round, number, request["prompt_digest"], tokens)


def _references(experiment: Experiment) -> dict[str, tuple[ServerSpec, list[str]]]:
    """Each reference by name, with the arms that it scores."""
    references: dict[str, tuple[ServerSpec, list[str]]] = {}
    for arm, server in experiment.servers.items():
        if why_unchecked(experiment, arm) is None:
            reference = reference_for(experiment, server)
            name = f"reference ({reference.facts.kv_cache_dtype} cache)"
            references.setdefault(name, (reference, []))[1].append(arm)
    return references


def scoring_jobs(experiment: Experiment, trials: Sequence[Trial]) -> list[Job]:
    scorings = [trial for trial in trials if trial.kind == SCORING]
    scored = {id_ for trial in scorings if trial.ok for id_ in trial.result["scores"]}
    given_up = {trial.arm for trial in scorings if not trial.ok}
    unscored = [t for t in trials if t.kind == TIMING and t.ok and t.id not in scored]
    jobs = []
    for name, (server, arms) in _references(experiment).items():
        answers = [
            a for trial in unscored if trial.arm in arms for a in _answers(experiment, trial)
        ]
        if answers and name not in given_up:
            jobs.append(Job(SCORING, name, None, server, Scoring(answers)))
    return jobs


def next_jobs(experiment: Experiment, trials: Sequence[Trial]) -> list[Job]:
    jobs = _timing_jobs(experiment, trials)
    if jobs and experiment.side_by_side:
        return [job for job in jobs if job.round == jobs[0].round]
    if len(boot_failures.unexplained(trials, experiment.baseline_arm)) == 1:
        # Its second boot shows whether the run can go on, so it does not wait for its round.
        jobs.sort(key=lambda job: job.arm != experiment.baseline_arm)
    jobs = jobs or scoring_jobs(experiment, trials)
    return (jobs or real_use.jobs(experiment, experiment.servers, trials))[:1]


def next_rounds(experiment: Experiment, trials: Sequence[Trial]) -> list[list[Job]]:
    """Groups of jobs that may run at the same time, each on GPUs of its own."""
    rounds = itertools.groupby(_timing_jobs(experiment, trials), lambda job: job.round)
    return [list(jobs) for _, jobs in rounds] or [[job] for job in next_jobs(experiment, trials)]


def why_stopped(experiment: Experiment, trials: Sequence[Trial]) -> str | None:
    return boot_failures.why_stopped(trials, experiment.baseline_arm)


def stands(trial: Trial) -> bool:
    return trial.ok


def boots_left(experiment: Experiment, trials: Sequence[Trial]) -> int:
    last = len(real_use.jobs(experiment, experiment.servers, trials))
    if timings := len(_timing_jobs(experiment, trials)):
        return timings + len(_references(experiment)) + last
    return len(scoring_jobs(experiment, trials)) + last
