"""Asks a study for jobs, and has them run until it has no more."""

import contextlib
import errno
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from tqdm.auto import tqdm

from genesis_lab.errors import InputError
from genesis_lab.runs import boots, cluster, rig
from genesis_lab.runs import folder as folders
from genesis_lab.runs.arms import ServerExperiment
from genesis_lab.runs.boots import Job
from genesis_lab.runs.folder import Kind, Run, Trial


class Study(Protocol):
    def next_jobs(self, experiment: Any, trials: Sequence[Trial]) -> Sequence[Job]:
        """The jobs to boot together now, or none when the study is over."""

    def boots_left(self, experiment: Any, trials: Sequence[Trial]) -> int: ...

    def is_valid_result(self, trial: Trial) -> bool:
        """Whether it is a result. Any other trial is tried once more at each resumption."""

    def why_stopped(self, experiment: Any, trials: Sequence[Trial]) -> str | None:
        """The error that makes more boots pointless, if there is one."""


def execute(
    study: Study,
    experiment: Kind,
    folder: Path,
    budget_minutes: float | None = None,
    before_booting: Callable[[Run[Kind]], None] = lambda _: None,
) -> Run[Kind]:
    """Starts or resumes a run. Failed trials are kept too."""
    deadline = time.monotonic() + budget_minutes * 60 if budget_minutes else float("inf")
    # A finished run boots nothing, so it opens on any machine.
    here = None if _is_finished(study, experiment, folder) else _driving_rig(experiment)
    with folders.locked(folder), _naming_a_full_disk(folder):
        if folders.exists(folder):
            run = _reopen(folder, experiment)
        else:
            run = Run(folder, experiment, {}, rig.commit(), folders.now())
        if here and any(map(study.is_valid_result, run.trials)):
            folders.refuse(folder, "another rig or other code", folders.differences(run.rig, here))
        elif here:
            # Nothing was measured, so it starts afresh.
            run.format, run.revisions = folders.FORMAT, {}
        run.rig = here or run.rig
        run.save()
        if here:
            before_booting(run)
            fill: Any = cluster.fill if _is_on_a_cluster(experiment) else _fill
            fill(study, run, deadline)
    return run


def _is_on_a_cluster(experiment: ServerExperiment) -> bool:
    return bool(getattr(experiment, "ray", False))


def _driving_rig(experiment: ServerExperiment) -> dict[str, Any]:
    """A cluster's driver needs no GPU and no model. Each node checks itself."""
    if not _is_on_a_cluster(experiment):
        return boots.checked_rig(experiment)
    return rig.describe("cpu", []) | {"inputs": experiment.input_digests() or None}


@contextlib.contextmanager
def _naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"{folder} cannot be written to: {error.strerror}. Finished trials are kept; make room "
            "and run it again."
        ) from None


def _is_finished(study: Study, experiment: ServerExperiment, folder: Path) -> bool:
    standing = list(filter(study.is_valid_result, trials_so_far(experiment, folder)))
    return bool(standing) and not study.next_jobs(experiment, standing)


def trials_so_far(experiment: ServerExperiment, folder: Path) -> list[Trial]:
    return _reopen(folder, experiment).trials if folders.exists(folder) else []


def _reopen(folder: Path, experiment: Kind) -> Run[Kind]:
    run = folders.open_as(type(experiment), folder)
    old, new = (
        e.model_dump(mode="json", exclude=e.FREE_KEYS) for e in (run.experiment, experiment)
    )
    folders.refuse(folder, "another experiment", folders.differences(old, new))
    run.experiment = experiment
    return run


def _fill(study: Study, run: Run[Any], deadline: float) -> None:
    trials = list(filter(study.is_valid_result, run.trials))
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
            for trial in boots.run_together(boots.pin_revisions(jobs, run), run):
                trials.append(trial)
                bar.update()
                if not study.is_valid_result(trial):
                    bar.write(f"{trial.id} failed: {trial.cause}")
            last_took = time.monotonic() - started
            if study.why_stopped(run.experiment, trials):
                return
