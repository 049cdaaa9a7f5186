"""Runs jobs, each on a server of its own, and writes them down."""

import contextlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.privacy import scrubber
from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.runs.arms import ServerExperiment
from genesis_lab.runs.folder import Run, Trial
from genesis_lab.server import command, gpus, revisions
from genesis_lab.server.client import ServerError
from genesis_lab.server.launch import Server, server_for
from genesis_lab.server.local import choose_device
from genesis_lab.server.spec import ServerSpec


@dataclass(frozen=True)
class Job:
    """A trial that has yet to run."""

    kind: str
    arm: str
    round: int | None
    server: ServerSpec
    task: Callable[[Any], dict[str, Any]]
    # For a study to which a failed boot is a result.
    if_boot_fails: Callable[[Any], dict[str, Any]] = lambda _: {}

    @property
    def label(self) -> str:
        return self.arm if self.round is None else f"{self.arm}, round {self.round}"


def checked_rig(experiment: ServerExperiment) -> dict[str, Any]:
    """This machine, once it is known that the experiment can run on it."""
    ours = [spec for spec in experiment.servers.values() if not spec.url]
    devices = {choose_device(experiment.device, spec) for spec in ours} or {"cpu"}
    if len(devices) > 1:
        raise InputError("some arms would run on a GPU and some on the CPU.")
    (device,) = devices
    experiment.check_for(device)
    cards = gpus.visible({**os.environ, **experiment.env}) if device == "cuda" else []
    # A table that changed between two rounds would change what an arm is.
    tables = {
        arm: rig.tuning_tables(command.environment(spec, device, os.environ))
        for arm, spec in experiment.servers.items()
        if spec.plan.settings
    }
    inputs = experiment.input_digests()
    return (
        rig.describe(device, cards)
        | {"tuning_tables": tables}
        | ({"inputs": inputs} if inputs else {})
    )


def pin_revisions(jobs: Sequence[Job], run: Run[Any]) -> list[Job]:
    """At the run's commits. A model's first boot decides its commit."""
    for job in jobs:
        if found := revisions.look_up(job.server, run.revisions):
            run.revisions |= found
            run.save()
    return [replace(job, server=replace(job.server, commits=run.revisions)) for job in jobs]


def run_together(jobs: Sequence[Job], run: Run[Any]) -> list[Trial]:
    """All boot at once. When every boot has ended, they work one at a time."""
    with contextlib.ExitStack() as stack:
        # Entered first and so left last: its threads end once their servers have stopped.
        pool = stack.enter_context(ThreadPoolExecutor(len(jobs)))
        started, timeout = folders.now(), run.experiment.timeout_seconds
        servers: list[Server] = []
        for job in jobs:
            log = run.new_log(job.label)
            servers.append(server_for(job.server, run.rig["device"], log, timeout, len(jobs) == 1))
            stack.enter_context(servers[-1])
        failures = list(pool.map(wait_for_boot, servers))
        for job, server, cause in zip(jobs, servers, failures, strict=True):
            outcome, result = "boot_failed", {}
            if cause is not None:
                result = job.if_boot_fails(server)
            else:
                try:
                    outcome, result = "ok", job.task(server)
                except ServerError as error:
                    outcome, cause = "run_failed", server.explain(error)
                    server.stop()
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
                cause=cause and scrubber(os.environ)(cause),
                boot_seconds=server.boot_seconds,
                result=result,
            )
            run.add(trial)
    return run.trials[-len(jobs) :]


def wait_for_boot(server: Server) -> str | None:
    """The cause, if it failed."""
    try:
        server.wait_until_ready()
    except ServerError as error:
        server.stop()
        return str(error)
    return None
