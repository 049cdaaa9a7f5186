"""Picks each shape's winner from its final, and makes the entries of a tuning table."""

from dataclasses import dataclass

import numpy as np

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.catalogue.tuning_table import Entry
from genesis_lab.studies.tuning.folder import Final, Finalist, TuningRun

WINNER = "winner"
DEFAULT = "default"
# A smaller gain is within the drift between runs, so the default stays.
MIN_SPEEDUP = 1.01


def geomean_us(finalist: Finalist) -> float:
    """Returns the geometric mean over the contexts of the rounds' median, in microseconds."""
    medians_us = np.median(finalist.microseconds, axis=1)
    return float(np.exp(np.log(medians_us).mean()))


@dataclass(frozen=True)
class ShapeResult:
    """The winner of one shape's final, and what it is compared with."""

    shape: int
    winner: Finalist
    # None if the default itself failed.
    default: Finalist | None
    rivals: list[Finalist]

    @property
    def settings(self) -> Settings:
        return self.winner.settings or {}

    @property
    def default_won(self) -> bool:
        return self.winner is self.default

    @property
    def baselines(self) -> dict[str, Finalist]:
        """The default and the rivals, by name."""
        baselines = {DEFAULT: self.default} if self.default else {}
        return baselines | {str(rival.name): rival for rival in self.rivals}

    def speedups(self) -> dict[str, float]:
        """Returns how many times as fast the winner is as each baseline."""
        return {
            name: geomean_us(other) / geomean_us(self.winner)
            for name, other in self.baselines.items()
        }


def _pick_winner(run: TuningRun, final: Final) -> ShapeResult | None:
    tried = run.tried(final.shape)
    finalists = [finalist for finalist in final.finalists if finalist.settings is not None]
    rivals = [rival for rival in final.finalists if rival.name]
    defaults = [candidate.settings for candidate in tried if candidate.is_default]
    default = next((finalist for finalist in finalists if finalist.settings in defaults), None)
    if not run.experiment.allow_spills:
        spilling = [candidate.settings for candidate in tried if candidate.spill_bytes]
        finalists = [finalist for finalist in finalists if finalist.settings not in spilling]
    if not finalists:
        return None

    def time_to_beat(finalist: Finalist) -> float:
        return geomean_us(finalist) / MIN_SPEEDUP if finalist is default else geomean_us(finalist)

    return ShapeResult(final.shape, min(finalists, key=time_to_beat), default, rivals)


def results(run: TuningRun) -> list[ShapeResult]:
    """Returns one result per shape whose final had a winner."""
    return [result for final in run.finals.values() if (result := _pick_winner(run, final))]


def memory_floor_us(run: TuningRun, bytes_read: int) -> float:
    """Returns the time that reading so many bytes takes at the card's measured bandwidth."""
    return float(bytes_read / run.card.get("bytes_per_second", np.nan) * 1e6)


def _settings_in_space(run: TuningRun, settings: Settings) -> Settings:
    """Leaves out a default's values that lie outside the grid.

    They may be beyond what a table takes, and a default needs no entry.
    """
    space = run.plan.space
    return {knob: value for knob, value in settings.items() if value in space.get(knob, ())}


def entries(run: TuningRun) -> list[Entry]:
    """Returns one entry per winner. A default that won gets one too, to replace any older one."""
    measured = {"date": run.created[:10], "triton": run.rig["libraries"]["triton"]}
    return [
        Entry(
            card=run.card["name"],
            kernel=run.plan.kernel,
            shape=run.plan.shapes[result.shape],
            settings=_settings_in_space(run, result.settings),
            measured=measured | {"microseconds": round(geomean_us(result.winner), 1)},
        )
        for result in results(run)
    ]
