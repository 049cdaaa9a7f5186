"""The lifecycle of every study's run: lock, resume, time budget, interrupt and full disk."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from genesis_lab.errors import InputError
from genesis_lab.runs import folder as folders
from genesis_lab.runs import paths, rig
from genesis_lab.runs.run import ExperimentT, Run
from genesis_lab.runs.search import Budget, RunT, Search


class Interrupted(KeyboardInterrupt):
    """The user stopped a run. Its message says what was kept and how to resume."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of the traceback.
        return [str(self)]


def execute(
    search: Search[ExperimentT, RunT],
    experiment: ExperimentT,
    folder: Path,
    budget_minutes: float | None = None,
    announce: Callable[[RunT], None] = lambda _: None,
) -> RunT:
    """Starts or resumes a run, and returns it. `announce` is called before the first step."""
    budget = Budget(budget_minutes)
    with _reporting_an_interrupt(folder), _reporting_a_full_disk(folder):
        previous = reopen(search, experiment, folder)
        # A finished run measures nothing, so it opens on any machine.
        if previous and search.is_finished(previous):
            _save_free_keys(previous)
            search.restore_outputs(previous)
            return search.for_analysis(previous)
        this_rig = search.check_rig(experiment)
        with folders.locked(folder):
            # Another writer may have added to it before the lock was taken.
            previous = reopen(search, experiment, folder)
            if previous and search.has_results(previous):
                _refuse_another_rig(previous, this_rig)
            run = search.start(folder, experiment, this_rig, previous)
            run.save()
            announce(run)
            _run_steps(search, run, budget)
    return search.for_analysis(run)


def reopen(search: Search[ExperimentT, RunT], experiment: ExperimentT, folder: Path) -> RunT | None:
    """Returns the folder's run under this experiment, or None if nothing is recorded there."""
    folders.refuse_orphaned_trials(folder)
    if not folders.exists(folder):
        return None
    header = folders.read_header(folder)
    recorded_study = header["experiment"].get("study", experiment.study)
    if recorded_study != experiment.study:
        raise InputError(
            f"{folder}: its study is {recorded_study}, not {experiment.study}. Use a new folder."
        )
    run = search.read(folder, header, search.experiment_type.from_header(header))
    if not run.record_count:
        return None
    old_keys = run.experiment.saved_keys()
    new_keys = experiment.saved_keys()
    for key in experiment.FREE_KEYS:
        old_keys.pop(key, None)
        new_keys.pop(key, None)
    changes = folders.differences(old_keys, new_keys)
    folders.refuse_if_different(folder, "another experiment", changes)
    run.experiment = experiment
    return run


def _save_free_keys(run: Run[Any]) -> None:
    """Keeps a new title or baseline. A header that would not change is left as it was written."""
    header = folders.read_header(run.folder)
    recorded = type(run.experiment).from_header(header)
    if recorded.saved_keys() != run.experiment.saved_keys() and os.access(run.folder, os.W_OK):
        with folders.locked(run.folder):
            run.save()


def _refuse_another_rig(run: Run[Any], this_rig: Mapping[str, Any]) -> None:
    changes = folders.differences(run.rig, this_rig)
    if run.rig.get("code") == this_rig.get("code"):
        folders.refuse_if_different(run.folder, "another rig", changes)
        return
    then = f"commit {run.commit}" if run.commit else "the release that began it"
    others = "".join(f" Also, {change}." for change in changes[:3] if not change.startswith("code"))
    raise InputError(
        f"{run.folder} cannot resume: it was measured with other code. The patches, kernels or "
        f"workloads have changed since {then}, so new trials cannot be pooled with its own."
        f"{others} It still opens and compares. To finish it, install {then}; to measure with "
        f"{rig.commit() or 'this release'}, use a new folder."
    )


def _run_steps(search: Search[Any, RunT], run: RunT, budget: Budget) -> None:
    """The first step always runs. Each later one is taken to last as long as the one before."""
    step_started = None
    with contextlib.ExitStack() as stack:
        steps = stack.enter_context(contextlib.closing(search.steps(run, budget)))
        bar = None
        for progress in steps:
            if bar is None:
                bar = tqdm(
                    initial=progress.done, total=progress.total, unit=search.unit, smoothing=0
                )
                stack.enter_context(bar)
            bar.total = progress.total
            bar.update(progress.done - bar.n)
            bar.set_description(progress.label)
            now = time.monotonic()
            is_late = step_started is not None and not budget.has_room_for(now - step_started)
            if is_late and progress.can_stop:
                bar.write("Out of time. Run it again to go on.")
                return
            step_started = now
        if bar is not None and search.is_finished(run):
            bar.update((bar.total or 0) - bar.n)


@contextlib.contextmanager
def _reporting_an_interrupt(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(
            f"Stopped, and so are its servers and workers. Finished trials are kept in "
            f"{paths.display_name(folder)}; run the same cell or command to resume."
        ) from None


@contextlib.contextmanager
def _reporting_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"{folder} cannot be written to: {error.strerror}. Finished trials are kept; make room "
            "and run it again."
        ) from None
