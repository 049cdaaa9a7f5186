"""Asks a study for jobs, runs each on a server of its own, and writes them down."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tqdm.auto import tqdm

from genesis_lab.errors import InputError
from genesis_lab.privacy import scrubber
from genesis_lab.runs import folder as folders
from genesis_lab.runs import rig
from genesis_lab.runs.arms import Setup
from genesis_lab.runs.folder import Kind, Run, Trial
from genesis_lab.server import command, gpus
from genesis_lab.server.client import ServerError
from genesis_lab.server.local import LocalServer, choose_device
from genesis_lab.server.spec import ServerSpec


@dataclass(frozen=True)
class Job:
    """A trial that has yet to run."""

    kind: str
    arm: str
    round: int | None
    server: ServerSpec
    task: Callable[[LocalServer], dict[str, Any]]
    # For a study to which a failed boot is a result.
    if_boot_fails: Callable[[LocalServer], dict[str, Any]] = lambda _: {}

    @property
    def label(self) -> str:
        return self.arm if self.round is None else f"{self.arm}, round {self.round}"


class Study(Protocol):
    def next_jobs(self, experiment: Any, trials: Sequence[Trial]) -> Sequence[Job]:
        """The jobs to boot together now, or none when the study is over."""

    def boots_left(self, experiment: Any, trials: Sequence[Trial]) -> int: ...

    def stands(self, trial: Trial) -> bool:
        """Whether it is a result. Any other trial is tried once more at each resumption."""


def execute(
    study: Study, experiment: Kind, folder: Path, budget_minutes: float | None = None
) -> Run[Kind]:
    """Starts or resumes a run. Failed trials are kept too."""
    deadline = time.monotonic() + budget_minutes * 60 if budget_minutes else float("inf")
    # A finished run boots nothing, so it opens on any machine.
    here = None if _is_finished(study, experiment, folder) else _check_before_booting(experiment)
    with folders.locked(folder):
        if folders.exists(folder):
            run = _reopen(folder, experiment)
        else:
            run = Run(folder, experiment, {}, rig.commit(), folders.now())
        if here and any(map(study.stands, run.trials)):
            folders.refuse(folder, "another rig or other code", folders.differences(run.rig, here))
        run.rig = here or run.rig
        run.save()
        if here:
            _fill(study, run, deadline)
    return run


def _is_finished(study: Study, experiment: Setup, folder: Path) -> bool:
    if not folders.exists(folder):
        return False
    trials = _reopen(folder, experiment).trials
    return not study.next_jobs(experiment, list(filter(study.stands, trials)))


def _reopen(folder: Path, experiment: Kind) -> Run[Kind]:
    run = folders.open_as(type(experiment), folder)
    old, new = (
        e.model_dump(mode="json", exclude=e.FREE_KEYS) for e in (run.experiment, experiment)
    )
    folders.refuse(folder, "another experiment", folders.differences(old, new))
    run.experiment = experiment
    return run


def _check_before_booting(experiment: Setup) -> dict[str, Any]:
    devices = {choose_device(experiment.device, spec) for spec in experiment.servers.values()}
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
    return rig.describe(device, cards) | {"tuning_tables": tables}


def _fill(study: Study, run: Run[Any], deadline: float) -> None:
    trials = list(filter(study.stands, run.trials))
    last_took = 0.0
    total = len(trials) + study.boots_left(run.experiment, trials)
    with tqdm(initial=len(trials), total=total, unit="boot", smoothing=0) as bar:
        while jobs := study.next_jobs(run.experiment, trials):
            started = time.monotonic()
            if last_took and started + last_took > deadline:
                bar.write("Out of time. Run it again to go on.")
                return
            bar.total = len(trials) + study.boots_left(run.experiment, trials)
            bar.set_description("; ".join(job.label for job in jobs))
            for trial in _run_together(jobs, run):
                trials.append(trial)
                bar.update()
                if not study.stands(trial):
                    bar.write(f"{trial.id} failed: {trial.cause}")
            last_took = time.monotonic() - started


def _run_together(jobs: Sequence[Job], run: Run[Any]) -> list[Trial]:
    """All boot at once. When every boot has ended, they work one at a time."""
    with contextlib.ExitStack() as stack:
        # Entered first and so left last: its threads end once their servers have stopped.
        pool = stack.enter_context(ThreadPoolExecutor(len(jobs)))
        started, timeout = folders.now(), run.experiment.timeout_seconds
        servers = [
            stack.enter_context(
                LocalServer(
                    job.server,
                    run.rig["device"],
                    run.new_log(job.label),
                    timeout=timeout,
                    alone=len(jobs) == 1,
                )
            )
            for job in jobs
        ]
        failures = list(pool.map(_boot, servers))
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


def _boot(server: LocalServer) -> str | None:
    """The cause, if it failed."""
    try:
        server.wait_until_ready()
    except ServerError as error:
        server.stop()
        return str(error)
    return None
