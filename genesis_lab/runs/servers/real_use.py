"""One more boot of each arm, for probes of real use, the user's score and the soak."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from genesis_lab.privacy import make_scrubber
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.runs.servers.trial import Trial, TrialKind
from genesis_lab.server.client import ServerError
from genesis_lab.server.launch import Server
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads import soak, user_score
from genesis_lab.workloads.real_use import PROBES, ProbeAnswer, ProbeNotApplicable

ANSWERED, SKIPPED, FAILED = "answered", "skipped", "failed"


class ProbeResult(TypedDict):
    """An answered probe has its size and answer, and any other has a cause."""

    name: str
    outcome: str
    cause: NotRequired[str]
    prompt_tokens: NotRequired[int]
    is_empty: NotRequired[bool]
    is_right: NotRequired[bool | None]


class ScoreResult(TypedDict, total=False):
    value: float
    cause: str


class SoakResult(TypedDict):
    # Each has the fields of `soak.Cycle`.
    cycles: list[dict[str, Any]]
    cause: str | None


class RealUseResult(TypedDict):
    probes: list[ProbeResult]
    score: NotRequired[ScoreResult]
    soak: NotRequired[SoakResult]
    # The engine options that the job asked for.
    asked: NotRequired[dict[str, Any]]


REAL_USE = TrialKind("real use", RealUseResult)


@dataclass(frozen=True)
class RealUseTask:
    experiment: ServerExperiment

    def __call__(self, server: Server) -> RealUseResult:
        experiment = self.experiment
        max_model_len = server.client.max_model_len()
        probes = [_run_probe(name, server, max_model_len) for name in experiment.probes]
        result = RealUseResult(probes=probes, asked=server.spec.engine)
        if experiment.score_command:
            timeout = experiment.timeout_seconds
            result["score"] = _run_score_command(experiment.score_command, server, timeout)
        if experiment.soak_minutes:
            result["soak"] = _run_soak(server, experiment.soak_minutes)
        return result


def answered_probe(name: str, answer: ProbeAnswer) -> ProbeResult:
    return cast(ProbeResult, {"name": name, "outcome": ANSWERED, **asdict(answer)})


def _cause(server: Server, error: ServerError) -> str:
    return make_scrubber(os.environ)(server.failure_cause(error))


def _run_probe(name: str, server: Server, max_model_len: int) -> ProbeResult:
    if server.is_dead:
        return ProbeResult(name=name, outcome=SKIPPED, cause="the server had died")
    try:
        answer = PROBES[name](server.client, max_model_len)
    except ProbeNotApplicable as why:
        return ProbeResult(name=name, outcome=SKIPPED, cause=str(why))
    except ServerError as error:
        return ProbeResult(name=name, outcome=FAILED, cause=_cause(server, error))
    return answered_probe(name, answer)


def _run_score_command(command: str, server: Server, timeout: float) -> ScoreResult:
    try:
        return ScoreResult(value=user_score.score(command, server.url, server.spec.model, timeout))
    except ServerError as error:
        return ScoreResult(cause=_cause(server, error))


def _run_soak(server: Server, minutes: float) -> SoakResult:
    cycles: list[soak.Cycle] = []
    cause = None
    try:
        soak.run(server.client, server.peak_memory.now, minutes, cycles)
    except ServerError as error:
        cause = _cause(server, error)
    return SoakResult(cycles=[asdict(cycle) for cycle in cycles], cause=cause)


def jobs(
    experiment: ServerExperiment, servers: Mapping[str, ServerSpec], trials: Sequence[Trial]
) -> list[Job]:
    """Returns a job for each of these servers that has not had its trial of real use."""
    if not experiment.has_real_use:
        return []
    done = set()
    for trial in REAL_USE.all_in(trials):
        # A cliff's best setting can change when it is resumed, and then needs a trial of its own.
        is_outdated = (
            trial.ok
            and trial.arm in servers
            and trial.result.get("asked") != servers[trial.arm].engine
        )
        if not is_outdated:
            done.add(trial.arm)
    task = RealUseTask(experiment)
    return [
        Job(REAL_USE.name, arm, None, server, task)
        for arm, server in servers.items()
        if arm not in done
    ]
