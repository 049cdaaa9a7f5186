"""Puts one shape's candidates through the bench, and writes down what became of each."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

from genesis_lab.catalogue.kernel import Kernel, Settings
from genesis_lab.errors import InputError
from genesis_lab.studies.tuning import candidates, folder
from genesis_lab.studies.tuning.folder import Candidate, Final, Finalist, TuningRun
from genesis_lab.studies.tuning.workers.benches import Bench
from genesis_lab.studies.tuning.workers.messages import Problem, Resources
from genesis_lab.studies.tuning.workers.process import Failure, Fault, Hang


def _failed(candidate: Candidate, failure: Failure, otherwise: str = folder.FAULTED) -> Candidate:
    outcome = {Hang: folder.HUNG, Fault: folder.FAULTED}.get(type(failure), otherwise)
    return replace(candidate, outcome=outcome, cause=str(failure), microseconds=None)


class Trials:
    def __init__(self, run: TuningRun, kernel: type[Kernel], bench: Bench, shape: int) -> None:
        self._run, self._bench, self._shape = run, bench, shape
        self._allow_spills = run.experiment.allow_spills
        self._problem = Problem(
            kernel, run.plan.shapes[shape], run.plan.screening_context, bench.device
        )

    def default(self) -> Settings:
        return dict(self._bench.station.facts(self._problem)["default"])

    def screen(self, batch: Sequence[Settings]) -> Iterator[Candidate]:
        """Each is tried as soon as it is compiled, while the others still are."""
        default, waiting = self.default(), []
        for settings in batch:
            candidate = Candidate(self._shape, settings, folder.UNBUILT, settings == default)
            try:
                builds = self._bench.list_builds(self._problem, settings)
                waiting.append((candidate, list(map(self._bench.compilers.submit, builds))))
            except Failure as failure:
                yield self._recorded(_failed(candidate, failure, folder.UNBUILT))
        while waiting:
            ready = next((pair for pair in waiting if all(f.done() for f in pair[1])), None)
            if ready is None:
                unfinished = {f for _, futures in waiting for f in futures if not f.done()}
                wait(unfinished, return_when=FIRST_COMPLETED)
                continue
            waiting.remove(ready)
            yield self._recorded(self._try(*ready))

    def _recorded(self, candidate: Candidate) -> Candidate:
        self._run.add(candidate)
        return candidate

    def _try(self, candidate: Candidate, futures: Sequence[Future[Resources]]) -> Candidate:
        try:
            built = [future.result() for future in futures]
        except Failure as failure:
            return replace(candidate, cause=str(failure))
        candidate = replace(
            candidate,
            registers=max((build.registers for build in built), default=None),
            spill_bytes=max((build.spill_bytes for build in built), default=None),
            shared_bytes=max((build.shared_bytes for build in built), default=None),
        )
        if (needed := candidate.shared_bytes or 0) > (limit := self._run.card["shared_bytes"]):
            cause = f"{needed // 1024} KiB of shared memory, and the card has {limit // 1024}"
            return replace(candidate, outcome=folder.TOO_LARGE, cause=cause)
        tried = self._run.tried(self._shape)
        hopeless = candidates.hopeless_microseconds(tried, self._allow_spills)
        return self._measured(candidate, self._problem, hopeless)

    def _measured(self, candidate: Candidate, problem: Problem, hopeless: float) -> Candidate:
        outcome, time = folder.CHECKED, None
        try:
            error = self._bench.error(problem, candidate.settings)
            if error <= self._run.plan.tolerance and self._run.is_timed:
                time, replayed = self._bench.station.call(
                    problem, "screen", candidate.settings, hopeless
                )
                outcome = folder.DROPPED if time > hopeless else folder.TIMED
                error = max(error, replayed)
        except Failure as failure:
            return _failed(candidate, failure)
        rounded = float(f"{error:.3g}") if math.isfinite(error) else None
        if error > self._run.plan.tolerance:
            cause = "NaN, or output never written" if rounded is None else f"off by {rounded:.1%}"
            return replace(
                candidate, outcome=folder.WRONG, error=rounded, cause=cause, microseconds=None
            )
        return replace(candidate, outcome=outcome, error=rounded, microseconds=time)

    def final(self) -> None:
        """Held again, with the next in line, whenever a finalist fails at another context."""
        count = self._run.experiment.finalists
        while self._shape not in self._run.finals:
            chosen = candidates.finalists(self._run.tried(self._shape), count, self._allow_spills)
            if final := self._race(chosen) if chosen else Final(self._shape, [], {}):
                self._run.add(final)

    def _race(self, chosen: Sequence[Candidate]) -> Final | None:
        station, contexts = self._bench.station, self._run.plan.contexts
        finalists = [Finalist(None, candidate.settings, [], []) for candidate in chosen]
        rivals: dict[str, Finalist] = {}
        absent: dict[str, str] = {}
        for context in contexts:
            problem = replace(self._problem, context=context)
            for candidate in chosen:
                again = self._measured(candidate, problem, 0)
                if again.microseconds is None:
                    where = f"at {context:,} tokens" if context else "in the final"
                    self._run.add(replace(again, cause=f"{again.cause} ({where})"))
                    return None
            rival_bytes = self._enter_rivals(problem, absent)
            try:
                ours, theirs = station.call(problem, "race", [c.settings for c in chosen])
            except Failure as failure:
                raise InputError(f"the final failed: {failure}. Run it again to go on.") from None
            for entrant, times in zip(finalists, ours, strict=True):
                entrant.bytes_read.append(station.facts(problem)["bytes_read"])
                entrant.microseconds.append(times)
            for name, bytes_read in rival_bytes.items():
                rival = rivals.setdefault(name, Finalist(name, None, [], []))
                rival.bytes_read.append(bytes_read)
                rival.microseconds.append(theirs[name])
        whole = [rival for name, rival in rivals.items() if name not in absent]
        return Final(self._shape, finalists + whole, absent)

    def _enter_rivals(self, problem: Problem, absent: dict[str, str]) -> dict[str, int]:
        station, entered = self._bench.station, {}
        for name in station.facts(problem)["rivals"]:
            if name not in absent:
                try:
                    entered[name] = station.call(problem, "add_rival", name, slow=True)
                except Failure as failure:
                    absent[name] = str(failure)
                    # The failure may have taken the others with it.
                    return self._enter_rivals(problem, absent)
        return entered
