"""How a measurement changed between two runs, and the statistics behind its verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genesis_lab.errors import InputError
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.stats import request_noise
from genesis_lab.stats.regression import ALPHA, LogLinearFit, boot_means, verdict

REGRESSION, IMPROVEMENT, SAME, UNDECIDED = "regression", "improvement", "same", "undecided"
NOT_MEASURED = "not measured"
_SPEED_VERDICTS = {"lower": REGRESSION, "higher": IMPROVEMENT, "equivalent": SAME}


class Incomparable(InputError):
    """Both runs can be read, but they measured nothing in common."""


@dataclass(frozen=True)
class Change:
    """One row of a comparison. Its fields are keys of `genesis-lab compare --json`."""

    # An arm, or a kernel's shape.
    subject: str
    measure: str
    before: str
    after: str
    verdict: str
    # For a speed: after over before, so that less than 1 is slower.
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


class SpeedSamples(NamedTuple):
    """The samples of one speed in both runs.

    `before` and `after` have the columns `boot` and `value`, and may have `prompt`.
    """

    subject: str
    measure: str
    unit: str
    before: pd.DataFrame
    after: pd.DataFrame
    # Whether a higher value is slower.
    is_duration: bool = False

    @property
    def sides(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self.before, self.after


def fault_verdict(was_bad: bool, is_bad: bool) -> str:
    """Returns a regression for a fault that appeared, and an improvement for one that went away."""
    if was_bad == is_bad:
        return SAME
    return REGRESSION if is_bad else IMPROVEMENT


def speed_changes(pairs: Sequence[SpeedSamples], margin: float) -> Iterator[Change]:
    """Yields a change per pair, with intervals that all hold at once.

    As within a run, each measure has one noise level.
    """
    measures = list(dict.fromkeys(pair.measure for pair in pairs))
    # Measures of one unit are the same quantity on other workloads.
    noise_by_unit = {
        unit: request_noise.estimate(_as_arms([pair for pair in pairs if pair.unit == unit]))
        for unit in {pair.unit for pair in pairs}
    }
    for measure in measures:
        measure_pairs = [pair for pair in pairs if pair.measure == measure]
        borrowed_noise = noise_by_unit[measure_pairs[0].unit]
        intervals = _speed_ratios(measure_pairs, ALPHA / len(measures), borrowed_noise)
        for pair, (ratio, low, high) in zip(measure_pairs, intervals.tolist(), strict=True):
            yield _speed_change(pair, ratio, low, high, margin)


def _speed_change(
    pair: SpeedSamples, ratio: float, low: float, high: float, margin: float
) -> Change:
    change = Change(
        subject=pair.subject,
        measure=pair.measure,
        before=_format_geometric_mean(pair.before, pair.unit),
        after=_format_geometric_mean(pair.after, pair.unit),
        verdict=UNDECIDED,
        ratio=ratio,
    )
    if min(side["boot"].nunique() for side in pair.sides) < 2:
        return change
    speed_verdict = _SPEED_VERDICTS.get(verdict(low, high, margin), UNDECIDED)
    return replace(change, verdict=speed_verdict, low=low, high=high)


def _as_arms(pairs: Sequence[SpeedSamples]) -> pd.DataFrame:
    """Returns all the samples in one frame. Each side of each pair is an arm, numbered in order."""
    sides = [(pair.measure, side) for pair in pairs for side in pair.sides]
    return pd.concat(
        side.filter(["boot", "prompt", "value"]).assign(arm=number, workload=measure)
        for number, (measure, side) in enumerate(sides)
    )


def _speed_ratios(
    pairs: Sequence[SpeedSamples], alpha: float, borrowed_noise: float | None
) -> np.ndarray:
    """Returns a row of ratio, low and high per pair.

    Two runs share no round, so their boots are not paired.
    """
    samples = _as_arms(pairs)
    boots = boot_means(samples)
    min_noise = request_noise.standard_error_of_boot_mean(samples, borrowed_noise)
    design = np.eye(2 * len(pairs))[boots["arm"]]
    signs = np.diag([-1 if pair.is_duration else 1 for pair in pairs])
    contrasts = np.kron(signs, [-1, 1])
    return LogLinearFit.fit(boots, design, min_noise).ratios(contrasts, alpha)


def _format_geometric_mean(samples: pd.DataFrame, unit: str) -> str:
    mean = np.exp(np.log(samples["value"]).groupby(samples["boot"]).mean().mean())
    decimals = 1 if mean >= 10 else 3
    return f"{mean:,.{decimals}f} {unit}"


def paired_arms(before: ServerRun[Any], after: ServerRun[Any]) -> list[tuple[str, str]]:
    """Returns the pairs of arms to compare. Arms pair by name, unless each run has only one."""
    old_arms = list(before.experiment.servers)
    new_arms = list(after.experiment.servers)
    if len(old_arms) == len(new_arms) == 1:
        return [(old_arms[0], new_arms[0])]
    if not set(old_arms) & set(new_arms):
        raise nothing_shared_error("arm", old_arms, new_arms)
    return [(arm, arm) for arm in old_arms if arm in new_arms]


def nothing_shared_error(noun: str, old: Iterable[object], new: Iterable[object]) -> Incomparable:
    """Returns the error for runs with no arm, workload or shape in common. It lists both sides."""
    first, second = ("; ".join(map(str, side))[:200] or "none" for side in (old, new))
    return Incomparable(
        f"the runs share no {noun}. The first has {first}. The second has {second}."
    )
