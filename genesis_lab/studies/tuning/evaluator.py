"""Compiles, checks and times one shape's candidates, and records what became of each."""

import errno
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace

from genesis_lab.catalogue.kernel import Kernel, Settings
from genesis_lab.errors import InputError
from genesis_lab.studies.tuning import candidates, folder
from genesis_lab.studies.tuning.folder import Candidate, Final, Finalist, TuningRun
from genesis_lab.studies.tuning.workers.benches import Bench
from genesis_lab.studies.tuning.workers.messages import Problem, Resources
from genesis_lab.studies.tuning.workers.process import WorkerCrash, WorkerError, WorkerTimeout


@dataclass(frozen=True)
class _PendingCandidate:
    """A candidate whose builds have been queued."""

    candidate: Candidate
    builds: list[Future[Resources]]

    @property
    def is_ready(self) -> bool:
        return all(build.done() for build in self.builds)


def _mark_failed(candidate: Candidate, failure: WorkerError, outcome_if_raised: str) -> Candidate:
    if isinstance(failure, WorkerTimeout):
        outcome = folder.HUNG
    elif isinstance(failure, WorkerCrash):
        outcome = folder.FAULTED
    else:
        outcome = outcome_if_raised
    return replace(candidate, outcome=outcome, cause=str(failure), microseconds=None)


def _raise_if_disk_is_full(cause: str) -> None:
    """Ends the run, since a candidate that is recorded as failed is never tried again."""
    if any(os.strerror(code) in cause for code in (errno.ENOSPC, errno.EDQUOT)):
        raise InputError(
            f"a worker could not write its files ({cause}). Finished candidates are kept. Make "
            "room for Triton's cache and temporary files, and run it again."
        )


class ShapeEvaluator:
    """Screens the candidates of one shape, and then times the fastest in a final."""

    def __init__(self, run: TuningRun, kernel: type[Kernel], bench: Bench, shape: int) -> None:
        self._run = run
        self._bench = bench
        self._shape = shape
        self._allow_spills = run.experiment.allow_spills
        self._problem = Problem(
            kernel, run.plan.shapes[shape], run.plan.screening_context, bench.device
        )

    def default_settings(self) -> Settings:
        return dict(self._bench.worker.problem_info(self._problem)["default"])

    def screen(self, batch: Sequence[Settings]) -> Iterator[Candidate]:
        """Records and yields each candidate. One is tried while the others are still compiling."""
        default = self.default_settings()
        queue: list[_PendingCandidate] = []
        for settings in batch:
            candidate = Candidate(
                self._shape, settings, folder.NOT_COMPILED, is_default=settings == default
            )
            try:
                builds = self._bench.list_builds(self._problem, settings)
            except WorkerError as failure:
                yield self._record(_mark_failed(candidate, failure, folder.NOT_COMPILED))
            else:
                futures = [self._bench.compilers.submit(build) for build in builds]
                queue.append(_PendingCandidate(candidate, futures))
        while queue:
            ready = next((pending for pending in queue if pending.is_ready), None)
            if ready is None:
                unfinished = {
                    build for pending in queue for build in pending.builds if not build.done()
                }
                wait(unfinished, return_when=FIRST_COMPLETED)
                continue
            queue.remove(ready)
            yield self._record(self._evaluate(ready))

    def _record(self, candidate: Candidate) -> Candidate:
        _raise_if_disk_is_full(candidate.cause or "")
        self._run.add(candidate)
        return candidate

    def _evaluate(self, pending: _PendingCandidate) -> Candidate:
        """Returns the candidate with its resources and outcome. Its builds must have ended."""
        try:
            resources = [build.result() for build in pending.builds]
        except WorkerError as failure:
            return replace(pending.candidate, cause=str(failure))
        candidate = replace(
            pending.candidate,
            registers=max((build.registers for build in resources), default=None),
            spill_bytes=max((build.spill_bytes for build in resources), default=None),
            shared_bytes=max((build.shared_bytes for build in resources), default=None),
        )
        needed = candidate.shared_bytes or 0
        limit = self._run.card["shared_bytes"]
        if needed > limit:
            cause = f"{needed // 1024} KiB of shared memory, and the card has {limit // 1024}"
            return replace(candidate, outcome=folder.TOO_LARGE, cause=cause)
        cutoff_us = candidates.drop_cutoff_us(self._run.tried(self._shape), self._allow_spills)
        return self._check_and_time(candidate, self._problem, cutoff_us)

    def _check_and_time(
        self, candidate: Candidate, problem: Problem, cutoff_us: float
    ) -> Candidate:
        """Checks the output. If it is right and there is a GPU, times the candidate too."""
        tolerance = self._run.plan.tolerance
        outcome = folder.CHECKED
        time_us = None
        try:
            error = self._bench.error(problem, candidate.settings)
            if error <= tolerance and self._run.is_timed:
                time_us, replay_error = self._bench.worker.call(
                    problem, "screen", candidate.settings, cutoff_us
                )
                outcome = folder.DROPPED if time_us > cutoff_us else folder.TIMED
                error = max(error, replay_error)
        except WorkerError as failure:
            return _mark_failed(candidate, failure, folder.FAULTED)
        rounded = float(f"{error:.3g}") if math.isfinite(error) else None
        if error > tolerance:
            cause = "NaN, or output never written" if rounded is None else f"off by {rounded:.1%}"
            return replace(
                candidate, outcome=folder.WRONG, error=rounded, cause=cause, microseconds=None
            )
        return replace(candidate, outcome=outcome, error=rounded, microseconds=time_us)

    def run_final(self) -> None:
        """Records the final. When a finalist fails, it starts again with the next in line."""
        count = self._run.experiment.finalists
        while self._shape not in self._run.finals:
            tried = self._run.tried(self._shape)
            chosen = candidates.choose_finalists(tried, count, self._allow_spills)
            final = self._time_finalists(chosen) if chosen else Final(self._shape, [], {})
            if final:
                self._run.add(final)

    def _time_finalists(self, chosen: Sequence[Candidate]) -> Final | None:
        """Times candidates and rivals at every context. Returns None if a candidate fails."""
        worker = self._bench.worker
        all_settings = [candidate.settings for candidate in chosen]
        finalists = [
            Finalist(name=None, settings=settings, bytes_read=[], microseconds=[])
            for settings in all_settings
        ]
        rivals: dict[str, Finalist] = {}
        rival_failures: dict[str, str] = {}
        for context in self._run.plan.contexts:
            problem = replace(self._problem, context=context)
            if not all(self._recheck(candidate, problem) for candidate in chosen):
                return None
            rival_bytes = self._add_rivals(problem, rival_failures)
            try:
                finalist_times, rival_times = worker.call(problem, "time_finalists", all_settings)
            except WorkerError as failure:
                raise InputError(f"the final failed: {failure}. Run it again to go on.") from None
            for finalist, times_us in zip(finalists, finalist_times, strict=True):
                finalist.bytes_read.append(worker.problem_info(problem)["bytes_read"])
                finalist.microseconds.append(times_us)
            for name, bytes_read in rival_bytes.items():
                if name not in rivals:
                    rivals[name] = Finalist(name, settings=None, bytes_read=[], microseconds=[])
                rivals[name].bytes_read.append(bytes_read)
                rivals[name].microseconds.append(rival_times[name])
        complete_rivals = [rival for name, rival in rivals.items() if name not in rival_failures]
        return Final(self._shape, finalists + complete_rivals, rival_failures)

    def _recheck(self, candidate: Candidate, problem: Problem) -> bool:
        """Returns whether a finalist is right at this context, and records it again if not."""
        rechecked = self._check_and_time(candidate, problem, cutoff_us=0)
        if rechecked.has_time:
            return True
        where = f"at {problem.context:,} tokens" if problem.context else "in the final"
        self._record(replace(rechecked, cause=f"{rechecked.cause} ({where})"))
        return False

    def _add_rivals(self, problem: Problem, rival_failures: dict[str, str]) -> dict[str, int]:
        """Sets up the rivals, and returns the bytes that each reads. Adds to `rival_failures`."""
        worker = self._bench.worker
        bytes_read = {}
        for name in worker.problem_info(problem)["rivals"]:
            if name in rival_failures:
                continue
            try:
                bytes_read[name] = worker.call(problem, "add_rival", name, slow=True)
            except WorkerError as failure:
                _raise_if_disk_is_full(str(failure))
                rival_failures[name] = str(failure)
                # The failure may have taken the others with it.
                return self._add_rivals(problem, rival_failures)
        return bytes_read
