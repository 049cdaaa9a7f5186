"""A tuning run on disk: `run.json`, and `trials.jsonl` with one record per line."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from genesis_lab.catalogue.kernel import Settings
from genesis_lab.errors import InputError
from genesis_lab.runs.run import Run
from genesis_lab.studies.tuning.experiment import TuningExperiment
from genesis_lab.studies.tuning.plan import Plan

FORMAT = 1
RECORDS_FILE = "trials.jsonl"

# The outcomes of a candidate that gave the right output. Without a GPU it is only checked.
TIMED = "timed"
DROPPED = "dropped"
CHECKED = "checked"
# The outcomes of one that failed.
WRONG = "wrong"
TOO_LARGE = "too large"
NOT_COMPILED = "not compiled"
HUNG = "hung"
FAULTED = "faulted"


def settings_key(settings: Settings) -> str:
    """Returns a text that is the same for equal settings."""
    return json.dumps(settings, sort_keys=True)


@dataclass(frozen=True)
class Candidate:
    """One choice of launch settings at one shape, and what became of it."""

    # An index into the plan's shapes.
    shape: int
    settings: Settings
    outcome: str
    is_default: bool = False
    microseconds: float | None = None
    # The worst relative error of any row of the output.
    error: float | None = None
    # Why it failed.
    cause: str | None = None
    # The most that any of its launches needs.
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None

    @property
    def key(self) -> tuple[int, str]:
        return self.shape, settings_key(self.settings)

    @property
    def has_time(self) -> bool:
        """Whether it gave the right output on a GPU."""
        return self.outcome in (TIMED, DROPPED)


@dataclass(frozen=True)
class Finalist:
    """The times of a candidate, which has settings, or of a rival, which has a name."""

    name: str | None
    settings: Settings | None
    # Per context of the plan: the bytes that a call reads, and the microseconds in each round.
    bytes_read: list[int]
    microseconds: list[list[float]]


@dataclass(frozen=True)
class Final:
    """One shape's fastest candidates, its default and its rivals, timed in interleaved rounds."""

    shape: int
    finalists: list[Finalist]
    # Why a rival could not be timed, by its name.
    rival_failures: dict[str, str]


@dataclass(frozen=True)
class TuningPass:
    """One uninterrupted stretch of work. A run that was resumed has several."""

    started: str
    seconds: float
    candidates: int
    compilers: int
    builds: int
    cached_builds: int
    other_gpu_users: int


Record = Candidate | Final | TuningPass

# The file keeps the words of format 1, whatever the classes and their fields are called.
_RECORD_KINDS: dict[type[Record], str] = {
    Candidate: "candidate",
    Final: "final",
    TuningPass: "sitting",
}
_FINALISTS_KEY = "entrants"
_RIVAL_FAILURES_KEY = "absent"


def _format_record(record: Record) -> str:
    fields: dict[str, Any]
    if isinstance(record, Final):
        fields = {
            "shape": record.shape,
            _FINALISTS_KEY: [asdict(finalist) for finalist in record.finalists],
            _RIVAL_FAILURES_KEY: record.rival_failures,
        }
    else:
        fields = {key: value for key, value in asdict(record).items() if value is not None}
    return json.dumps({"kind": _RECORD_KINDS[type(record)]} | fields, separators=(",", ":"))


def _parse_record(line: bytes) -> Record:
    fields = json.loads(line)
    types_by_kind = {kind: record_type for record_type, kind in _RECORD_KINDS.items()}
    record_type = types_by_kind[fields.pop("kind")]
    if record_type is Final:
        finalists = [Finalist(**finalist) for finalist in fields[_FINALISTS_KEY]]
        return Final(fields["shape"], finalists, fields[_RIVAL_FAILURES_KEY])
    return record_type(**fields)


def _drop_partial_line(records: BinaryIO) -> None:
    """Removes the half line that a crash or a full disk can leave. It would spoil the next one."""
    size = records.seek(0, os.SEEK_END)
    records.seek(max(size - 1, 0))
    if records.read(1) not in (b"", b"\n"):
        records.seek(0)
        records.truncate(records.read().rfind(b"\n") + 1)


@dataclass
class TuningRun(Run[TuningExperiment]):
    plan: Plan
    # Its `name` is None when no GPU was used.
    card: dict[str, Any]
    # By `Candidate.key`, in the order in which they were tried.
    candidates: dict[tuple[int, str], Candidate] = field(default_factory=dict)
    # By shape.
    finals: dict[int, Final] = field(default_factory=dict)
    passes: list[TuningPass] = field(default_factory=list)
    format: int = field(default=FORMAT, kw_only=True)

    @property
    def is_timed(self) -> bool:
        return self.card["name"] is not None

    def tried(self, shape: int) -> list[Candidate]:
        """Returns the candidates that are recorded for one shape."""
        return [candidate for candidate in self.candidates.values() if candidate.shape == shape]

    @property
    def record_count(self) -> int:
        return len(self.candidates)

    def header(self) -> dict[str, Any]:
        return super().header() | {"card": self.card, "plan": asdict(self.plan)}

    def save(self) -> None:
        super().save()
        (self.folder / RECORDS_FILE).touch()

    def add(self, record: Record) -> None:
        """Appends the record to the file, syncs it to disk, and then keeps it in memory."""
        with (self.folder / RECORDS_FILE).open("a+b") as records:
            _drop_partial_line(records)
            records.write(f"{_format_record(record)}\n".encode())
            records.flush()
            os.fsync(records.fileno())
        self._store(record)

    def _store(self, record: Record) -> None:
        if isinstance(record, Candidate):
            # A finalist that fails at another context is recorded again.
            self.candidates[record.key] = record
        elif isinstance(record, Final):
            self.finals[record.shape] = record
        else:
            self.passes.append(record)


def read_run(folder: Path, header: Mapping[str, Any], experiment: TuningExperiment) -> TuningRun:
    """Reads a run's records. A last line that was cut short is ignored."""
    path = folder / RECORDS_FILE
    location = str(folder / "run.json")
    try:
        run = TuningRun(
            folder,
            experiment,
            rig=header["rig"],
            commit=header["commit"],
            created=header["created"],
            plan=Plan(**header["plan"]),
            card=header["card"],
        )
        content = path.read_bytes() if path.exists() else b""
        whole_lines = content.split(b"\n")[:-1]
        for number, line in enumerate(whole_lines, 1):
            location = f"{path}, line {number},"
            if line.strip():
                run._store(_parse_record(line))
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{location} is damaged or unreadable: {error}") from None
    return run
