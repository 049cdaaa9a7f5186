"""One thing that two runs both measured, and its verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genesis_lab.errors import InputError
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.stats import request_noise
from genesis_lab.stats.regression import ALPHA, LogLinearFit, boot_means, verdict

REGRESSION, IMPROVEMENT, SAME, UNDECIDED = "regression", "improvement", "same", "undecided"
NOT_MEASURED = "not measured"
_OF_A_SPEED = {"lower": REGRESSION, "higher": IMPROVEMENT, "equivalent": SAME}


class Incomparable(InputError):
    """Both runs are sound, and have nothing in common."""


@dataclass(frozen=True)
class Change:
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
    """Each side has the columns `boot` and `value`, and may have `prompt`."""

    subject: str
    measure: str
    unit: str
    before: pd.DataFrame
    after: pd.DataFrame
    is_a_time: bool = False

    @property
    def sides(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self.before, self.after


def fault_verdict(was_bad: bool, is_bad: bool) -> str:
    return SAME if was_bad == is_bad else REGRESSION if is_bad else IMPROVEMENT


def speed_changes(pairs: Sequence[SpeedSamples], margin: float) -> Iterator[Change]:
    """All their intervals hold at once. As within a run, a measure has one noise level."""
    measures = list(dict.fromkeys(pair.measure for pair in pairs))
    # Measures of one unit are the same quantity on other workloads.
    noises = {
        unit: request_noise.estimate(_samples([pair for pair in pairs if pair.unit == unit]))
        for unit in {pair.unit for pair in pairs}
    }
    for measure in measures:
        own = [pair for pair in pairs if pair.measure == measure]
        ratios = _ratios(own, ALPHA / len(measures), noises[own[0].unit])
        for pair, (ratio, low, high) in zip(own, ratios, strict=True):
            before, after = (_typical(side, pair.unit) for side in pair.sides)
            words = pair.subject, measure, before, after
            if min(side["boot"].nunique() for side in pair.sides) < 2:
                yield Change(*words, UNDECIDED, ratio)
            else:
                found = _OF_A_SPEED.get(verdict(low, high, margin), UNDECIDED)
                yield Change(*words, found, ratio, low, high)


def _samples(pairs: Sequence[SpeedSamples]) -> pd.DataFrame:
    """Each side of each pair is an arm, numbered in order."""
    sides = [(pair.measure, side) for pair in pairs for side in pair.sides]
    return pd.concat(
        side.filter(["boot", "prompt", "value"]).assign(arm=number, workload=measure)
        for number, (measure, side) in enumerate(sides)
    )


def _ratios(pairs: Sequence[SpeedSamples], alpha: float, borrowed_noise: float | None) -> Any:
    """Two runs share no round, so their boots are not paired."""
    samples = _samples(pairs)
    boots = boot_means(samples)
    least_noise = request_noise.standard_error_of_boot_mean(samples, borrowed_noise)
    gains = np.diag([-1 if pair.is_a_time else 1 for pair in pairs])
    fitted = LogLinearFit.of(boots, np.eye(2 * len(pairs))[boots["arm"]], least_noise)
    return fitted.ratios(np.kron(gains, [-1, 1]), alpha).tolist()


def _typical(samples: pd.DataFrame, unit: str) -> str:
    mean = np.exp(np.log(samples["value"]).groupby(samples["boot"]).mean().mean())
    return f"{mean:,.{1 if mean >= 10 else 3}f} {unit}"


def paired_arms(before: ServerRun[Any], after: ServerRun[Any]) -> list[tuple[str, str]]:
    """By name, unless each run has only one."""
    old, new = list(before.experiment.servers), list(after.experiment.servers)
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    if not set(old) & set(new):
        raise nothing_shared("arm", old, new)
    return [(arm, arm) for arm in old if arm in new]


def nothing_shared(noun: str, old: Iterable[object], new: Iterable[object]) -> Incomparable:
    first, second = ("; ".join(map(str, side))[:200] or "none" for side in (old, new))
    return Incomparable(
        f"the runs share no {noun}. The first has {first}. The second has {second}."
    )
