"""Finds the smallest set of factors that still crashes, or still gives wrong output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from genesis_lab.runs.servers.arms import STOCK
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.ablation import output_check, references, rounds
from genesis_lab.studies.ablation.designs import ALL
from genesis_lab.studies.ablation.experiment import AblationExperiment, AblationRun
from genesis_lab.studies.ablation.trials import TIMING

Mix = tuple[str, ...]
WRONG = "wrong output"


class _Unknown(Exception):
    """The search has reached a mix with no result yet."""


def smallest(factors: Mix, fails: Callable[[Mix], bool]) -> Mix:
    """Junker's QuickXplain. All of `factors` must fail together, and none of them pass.

    It takes about 2 k log2(n / k) tries for k culprits, none of which can then be left out.
    """

    def needed(kept: Mix, suspects: Mix, has_grown: bool) -> Mix:
        if has_grown and fails(tuple(factor for factor in factors if factor in kept)):
            return ()
        if len(suspects) == 1:
            return suspects
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        of_second = needed(kept + first, second, True)
        return needed(kept + of_second, first, bool(of_second)) + of_second

    return needed((), factors, False)


@dataclass
class Bisection:
    """The search, replayed over the trials so far. Mixes are named in the order it wants them."""

    experiment: AblationExperiment
    trials: Sequence[Trial]
    mixes: dict[str, Mix] = field(default_factory=dict)
    # By arm: its fault, or None if it has none.
    faults: dict[str, str | None] = field(default_factory=dict)
    # Empty if stock has the fault too, and None if no fault was found or the search is not over.
    culprits: Mix | None = None
    is_over: bool = False

    def __post_init__(self) -> None:
        every = tuple(self.experiment.factors)
        try:
            if self._fails(every):
                self.culprits = () if self._fails(()) else smallest(every, self._fails)
            self.is_over = True
        except _Unknown:
            pass

    def _fails(self, mix: Mix) -> bool:
        names = {own: name for name, own in self.mixes.items()}
        fresh = ALL if not self.mixes else f"try {len(self.mixes) - 1}" if mix else STOCK
        arm = names.get(mix, fresh)
        self.mixes[arm] = mix
        self.faults[arm] = self._fault(arm)
        return self.faults[arm] is not None

    @property
    def seeks_a_crash(self) -> bool:
        return self.faults.get(ALL, WRONG) != WRONG

    def _fault(self, arm: str) -> str | None:
        trial = next((t for t in self.trials if t.kind == TIMING.name and t.arm == arm), None)
        if trial is None:
            raise _Unknown
        if not trial.ok:
            return trial.cause
        if self.seeks_a_crash or references.why_unchecked(self.experiment, ALL):
            return None
        mixed = self.experiment.mixing({arm: self.mixes[arm]})
        if not (check := output_check.by_arm(mixed, self.trials).get(arm)):
            raise _Unknown
        return WRONG if check.is_wrong else None


def with_its_arms(run: AblationRun) -> AblationRun:
    """A blame's arms are those that it has tried. Any other run is returned as it is."""
    if run.experiment.design != "blame":
        return run
    return replace(
        run, experiment=run.experiment.mixing(Bisection(run.experiment, run.trials).mixes)
    )


def next_jobs(experiment: AblationExperiment, trials: Sequence[Trial]) -> list[Job]:
    if (inquiry := Bisection(experiment, trials)).is_over:
        return []
    mixed, arm = experiment.mixing(inquiry.mixes), list(inquiry.mixes)[-1]
    if any(trial.arm == arm for trial in trials):
        return references.jobs(mixed, trials)[:1]
    return [rounds.timing_job(mixed, arm, 1)]


def boots_left(experiment: AblationExperiment, trials: Sequence[Trial]) -> int:
    """A guess, for one culprit."""
    if not next_jobs(experiment, trials):
        return 0
    inquiry = Bisection(experiment, trials)
    tries = max(2 + 3 * len(experiment.factors).bit_length() // 2 - len(inquiry.faults), 1)
    return tries * (1 if inquiry.seeks_a_crash else 2)
