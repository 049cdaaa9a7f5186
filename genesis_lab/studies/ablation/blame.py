"""Finds the smallest set of factors that still crashes, or still gives wrong output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from genesis_lab.runs.checks import output_check, references
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.servers.arms import STOCK
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.ablation import rounds
from genesis_lab.studies.ablation.designs import ALL
from genesis_lab.studies.ablation.experiment import AblationExperiment, AblationRun

Mix = tuple[str, ...]
WRONG = "wrong output"


class _UntriedMix(Exception):
    """The search has reached a mix with no result yet."""


def smallest_failing_set(factors: Mix, fails: Callable[[Mix], bool]) -> Mix:
    """Runs Junker's QuickXplain. All of `factors` together must fail, and the empty mix must pass.

    It takes about 2 k log2(n / k) tries for k culprits, none of which can then be left out.
    """

    def culprits_among(kept: Mix, suspects: Mix, has_grown: bool) -> Mix:
        if has_grown and fails(tuple(factor for factor in factors if factor in kept)):
            return ()
        if len(suspects) == 1:
            return suspects
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        in_second = culprits_among(kept + first, second, True)
        return culprits_among(kept + in_second, first, bool(in_second)) + in_second

    return culprits_among((), factors, False)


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
        all_factors = tuple(self.experiment.factors)
        try:
            if self._fails(all_factors):
                self.culprits = (
                    () if self._fails(()) else smallest_failing_set(all_factors, self._fails)
                )
            self.is_over = True
        except _UntriedMix:
            pass

    def _arm_name(self, mix: Mix) -> str:
        for name, known_mix in self.mixes.items():
            if known_mix == mix:
                return name
        if not self.mixes:
            return ALL
        return f"try {len(self.mixes) - 1}" if mix else STOCK

    def _fails(self, mix: Mix) -> bool:
        arm = self._arm_name(mix)
        self.mixes[arm] = mix
        self.faults[arm] = self._fault(arm)
        return self.faults[arm] is not None

    @property
    def is_seeking_a_crash(self) -> bool:
        return self.faults.get(ALL, WRONG) != WRONG

    def _fault(self, arm: str) -> str | None:
        trial = next((trial for trial in TIMING.all_in(self.trials) if trial.arm == arm), None)
        if trial is None:
            raise _UntriedMix
        if not trial.ok:
            return trial.cause
        if self.is_seeking_a_crash or references.why_unchecked(self.experiment, ALL):
            return None
        mixed = self.experiment.with_mixes({arm: self.mixes[arm]})
        if not (check := output_check.check_arms(mixed, self.trials).get(arm)):
            raise _UntriedMix
        return WRONG if check.is_wrong else None


def with_tried_arms(run: AblationRun) -> AblationRun:
    """Gives a blame the arms that it has tried. Any other run is returned as it is."""
    if run.experiment.design != "blame":
        return run
    return replace(
        run, experiment=run.experiment.with_mixes(Bisection(run.experiment, run.trials).mixes)
    )


def next_jobs(experiment: AblationExperiment, trials: Sequence[Trial]) -> list[Job]:
    if (bisection := Bisection(experiment, trials)).is_over:
        return []
    mixed = experiment.with_mixes(bisection.mixes)
    arm = list(bisection.mixes)[-1]
    if any(trial.arm == arm for trial in trials):
        return references.jobs(mixed, trials)[:1]
    return [rounds.timing_job(mixed, arm, 1)]


def boots_left(experiment: AblationExperiment, trials: Sequence[Trial]) -> int:
    """Returns a guess that assumes one culprit."""
    if not next_jobs(experiment, trials):
        return 0
    bisection = Bisection(experiment, trials)
    tries = max(2 + 3 * len(experiment.factors).bit_length() // 2 - len(bisection.faults), 1)
    return tries * (1 if bisection.is_seeking_a_crash else 2)
