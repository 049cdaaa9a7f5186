"""Runs jobs, each on a server of its own, and writes them down."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.privacy import make_scrubber
from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.runs.servers.trial import Outcome, Trial
from genesis_lab.server import command, gpus, revisions
from genesis_lab.server.client import ServerError
from genesis_lab.server.launch import Server, make_server
from genesis_lab.server.local import choose_device
from genesis_lab.server.spec import ServerSpec


@dataclass(frozen=True)
class Job:
    """A trial that has yet to run."""

    kind: str
    arm: str
    round: int | None
    server: ServerSpec
    # Called with the server once it is ready. It returns the trial's result.
    task: Callable[[Any], Mapping[str, Any]]
    # For a study to which a failed boot is a result.
    if_boot_fails: Callable[[Any], Mapping[str, Any]] = lambda _: {}

    @property
    def label(self) -> str:
        return self.arm if self.round is None else f"{self.arm}, round {self.round}"


def checked_rig(experiment: ServerExperiment) -> dict[str, Any]:
    """Describes this machine, once it is known that the experiment can run on it."""
    launched = [spec for spec in experiment.servers.values() if not spec.url]
    devices = {choose_device(experiment.device, spec) for spec in launched} or {"cpu"}
    if len(devices) > 1:
        raise InputError("some arms would run on a GPU and some on the CPU.")
    (device,) = devices
    experiment.check_for(device)
    visible = gpus.list_visible({**os.environ, **experiment.env}) if device == "cuda" else []
    # A table that changed between two rounds would change what an arm is.
    tables = {
        arm: rig.tuning_tables(command.environment(spec, device, os.environ))
        for arm, spec in experiment.servers.items()
        if spec.plan.settings
    }
    description = rig.describe(device, visible) | {"tuning_tables": tables}
    if inputs := experiment.input_digests():
        description["inputs"] = inputs
    return description


def pin_revisions(jobs: Sequence[Job], run: ServerRun[Any]) -> list[Job]:
    """Returns the jobs at the run's commits. A model's first boot decides its commit."""
    for job in jobs:
        if commits := revisions.resolve_commits(job.server, run.revisions):
            run.revisions |= commits
            run.save()
    return [replace(job, server=replace(job.server, commits=run.revisions)) for job in jobs]


def run_together(jobs: Sequence[Job], run: ServerRun[Any]) -> list[Trial]:
    """Boots all jobs at once, runs their tasks one at a time, and records the trials."""
    with contextlib.ExitStack() as stack:
        # Entered first and so left last: its threads end once their servers have stopped.
        pool = stack.enter_context(ThreadPoolExecutor(len(jobs)))
        started = folders.now()
        timeout = run.experiment.timeout_seconds
        servers: list[Server] = []
        for job in jobs:
            log = run.new_log(job.label)
            servers.append(make_server(job.server, run.rig["device"], log, timeout, len(jobs) == 1))
            stack.enter_context(servers[-1])
        boot_errors = list(pool.map(wait_for_boot, servers))
        for job, server, boot_error in zip(jobs, servers, boot_errors, strict=True):
            outcome, cause, result = _run_task(job, server, boot_error)
            trial = Trial(
                id=server.log.stem,
                kind=job.kind,
                arm=job.arm,
                round=job.round,
                started=started,
                commit=rig.commit(),
                gpus=[gpu.name for gpu in server.gpus],
                engine=server.engine,
                outcome=outcome,
                cause=cause and make_scrubber(os.environ)(cause),
                boot_seconds=server.boot_seconds,
                result=result,
            )
            run.add(trial)
    return run.trials[-len(jobs) :]


def _run_task(
    job: Job, server: Server, boot_error: str | None
) -> tuple[Outcome, str | None, dict[str, Any]]:
    """Returns the trial's outcome, the cause of a failure, and its result."""
    if boot_error is not None:
        return "boot_failed", boot_error, dict(job.if_boot_fails(server))
    try:
        return "ok", None, dict(job.task(server))
    except ServerError as error:
        cause = server.failure_cause(error)
        server.stop()
        return "run_failed", cause, {}


def wait_for_boot(server: Server) -> str | None:
    """Returns None once the server is ready, or else why it failed to boot."""
    try:
        server.wait_until_ready()
    except ServerError as error:
        server.stop()
        return str(error)
    return None
