"""A tuning run as flat tables, with its winners and the table entries that they make."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.catalogue.tuning_table import Entry
from genesis_lab.studies.tuning.folder import Final, Finalist, TuningRun

WINNER, DEFAULT = "winner", "default"
# A smaller gain is within the drift between runs, so the default stays.
WORTHWHILE = 1.01


def score(entrant: Finalist) -> float:
    """Microseconds: the median of its rounds, in the geometric mean over the contexts."""
    return float(np.exp(np.log(np.median(entrant.microseconds, axis=1)).mean()))


@dataclass(frozen=True)
class Result:
    shape: int
    winner: Finalist
    # None if the default itself failed.
    default: Finalist | None
    rivals: list[Finalist]

    @property
    def settings(self) -> Settings:
        return self.winner.settings or {}

    @property
    def entrants(self) -> dict[str, Finalist]:
        ours = {WINNER: self.winner} | ({DEFAULT: self.default} if self.default else {})
        return ours | {str(rival.name): rival for rival in self.rivals}

    def speedups(self) -> dict[str, float]:
        others = (pair for pair in self.entrants.items() if pair[0] != WINNER)
        return {name: score(entrant) / score(self.winner) for name, entrant in others}


def _result(run: TuningRun, final: Final) -> Result | None:
    tried = run.tried(final.shape)
    finalists = [entrant for entrant in final.entrants if entrant.settings is not None]
    defaults = [candidate.settings for candidate in tried if candidate.is_default]
    default = next((entrant for entrant in finalists if entrant.settings in defaults), None)
    barred = [c.settings for c in tried if c.spill_bytes and not run.experiment.allow_spills]
    allowed = [entrant for entrant in finalists if entrant.settings not in barred]
    if not allowed:
        return None
    winner = min(allowed, key=lambda e: score(e) / (WORTHWHILE if e is default else 1))
    return Result(final.shape, winner, default, [e for e in final.entrants if e.name])


def results(run: TuningRun) -> list[Result]:
    """One for each shape whose final had a winner."""
    return [result for final in run.finals.values() if (result := _result(run, final))]


def candidates(run: TuningRun) -> pd.DataFrame:
    """One row a candidate. `settings` holds its knobs."""
    frame = pd.DataFrame(map(asdict, run.candidates.values()))
    numbers = ("microseconds", "error", "registers", "spill_bytes", "shared_bytes")
    columns = ["shape", "settings", "outcome", "is_default", "cause", *numbers]
    return frame.reindex(columns=columns).astype(dict.fromkeys(numbers, float))


def curves(run: TuningRun) -> pd.DataFrame:
    """The winner, the default and the rivals at each context: median and range of the rounds."""
    rows = [
        (result.shape, name, context, bytes_read, np.median(times), min(times), max(times))
        for result in results(run)
        for name, entrant in result.entrants.items()
        for context, bytes_read, times in zip(
            run.plan.contexts, entrant.bytes_read, entrant.microseconds, strict=True
        )
    ]
    columns = ["shape", "entrant", "context", "bytes_read", "microseconds", "low", "high"]
    frame = pd.DataFrame(rows, columns=columns)
    floor = frame["bytes_read"] / run.card.get("bytes_per_second", np.nan) * 1e6
    return frame.assign(floor=floor)


def entries(run: TuningRun) -> list[Entry]:
    """Where the default won, the entry says so too, and replaces any older one."""
    measured = {"date": run.created[:10], "triton": run.rig["libraries"]["triton"]}
    return [
        Entry(
            run.card["name"],
            run.plan.kernel,
            run.plan.shapes[result.shape],
            # A default may lie outside the grid, and beyond what a table takes. It needs no entry.
            {k: v for k, v in result.settings.items() if v in run.plan.space.get(k, ())},
            measured | {"microseconds": round(score(result.winner), 1)},
        )
        for result in results(run)
    ]
