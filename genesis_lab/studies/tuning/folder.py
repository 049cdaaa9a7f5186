"""A tuning run on disk: `run.json`, and `trials.jsonl` with one record a line."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.errors import InputError
from genesis_lab.runs.run import Run
from genesis_lab.studies.tuning.experiment import TuningExperiment
from genesis_lab.studies.tuning.plan import Plan

FORMAT = 1
# A candidate's outcomes. The first three gave the right output.
TIMED, DROPPED, CHECKED = "timed", "dropped", "checked"
WRONG, TOO_LARGE, UNBUILT, HUNG, FAULTED = "wrong", "too large", "not compiled", "hung", "faulted"


@dataclass(frozen=True)
class Candidate:
    # An index into the plan's shapes.
    shape: int
    settings: Settings
    outcome: str
    is_default: bool = False
    microseconds: float | None = None
    error: float | None = None
    cause: str | None = None
    # The most that any of its launches needs.
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None

    @property
    def key(self) -> tuple[int, str]:
        return self.shape, json.dumps(self.settings, sort_keys=True)


@dataclass(frozen=True)
class Finalist:
    """A finalist, which has settings, or a rival, which has a name."""

    name: str | None
    settings: Settings | None
    # For each of the plan's contexts: the bytes of a call, and microseconds in each round.
    bytes_read: list[int]
    microseconds: list[list[float]]


@dataclass(frozen=True)
class Final:
    shape: int
    entrants: list[Finalist]
    # Why a rival is missing, by its name.
    absent: dict[str, str]


@dataclass(frozen=True)
class Sitting:
    """One uninterrupted stretch of work."""

    started: str
    seconds: float
    candidates: int
    compilers: int
    builds: int
    cached_builds: int
    other_gpu_users: int


KINDS = {"candidate": Candidate, "final": Final, "sitting": Sitting}


@dataclass
class TuningRun(Run[TuningExperiment]):
    plan: Plan
    # Its `name` is None when no GPU was used.
    card: dict[str, Any]
    candidates: dict[tuple[int, str], Candidate] = field(default_factory=dict)
    finals: dict[int, Final] = field(default_factory=dict)
    sittings: list[Sitting] = field(default_factory=list)
    format: int = field(default=FORMAT, kw_only=True)

    @property
    def is_timed(self) -> bool:
        return self.card["name"] is not None

    def tried(self, shape: int) -> list[Candidate]:
        return [candidate for candidate in self.candidates.values() if candidate.shape == shape]

    @property
    def record_count(self) -> int:
        return len(self.candidates)

    def header(self) -> dict[str, Any]:
        return super().header() | {"card": self.card, "plan": asdict(self.plan)}

    def save(self) -> None:
        super().save()
        with (self.folder / "trials.jsonl").open("a+b") as trials:
            # A crash can leave half a line, which would spoil the next one.
            trials.seek(0)
            trials.truncate(trials.read().rfind(b"\n") + 1)

    def add(self, record: Candidate | Final | Sitting) -> None:
        fields = {key: value for key, value in asdict(record).items() if value is not None}
        line = json.dumps({"kind": type(record).__name__.lower()} | fields, separators=(",", ":"))
        with (self.folder / "trials.jsonl").open("a") as trials:
            trials.write(line + "\n")
            trials.flush()
            os.fsync(trials.fileno())
        self._take(record)

    def _take(self, record: Candidate | Final | Sitting) -> None:
        if isinstance(record, Candidate):
            # A finalist that fails at another context is recorded again.
            self.candidates[record.key] = record
        elif isinstance(record, Final):
            self.finals[record.shape] = record
        else:
            self.sittings.append(record)


def _record(line: bytes) -> Any:
    fields = json.loads(line)
    kind = KINDS[fields.pop("kind")]
    if kind is Final:
        fields["entrants"] = [Finalist(**entrant) for entrant in fields["entrants"]]
    return kind(**fields)


def read_run(folder: Path, header: Mapping[str, Any], experiment: TuningExperiment) -> TuningRun:
    path = folder / "trials.jsonl"
    place = folder / "run.json"
    try:
        run = TuningRun(
            folder,
            experiment,
            header["rig"],
            header["commit"],
            header["created"],
            plan=Plan(**header["plan"]),
            card=header["card"],
        )
        *whole_lines, _ = (path.read_bytes() if path.exists() else b"").split(b"\n")
        for number, line in enumerate(whole_lines, 1):
            place = Path(f"{path}, line {number},")
            if line.strip():
                run._take(_record(line))
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{place} is damaged or unreadable: {error}") from None
    return run
