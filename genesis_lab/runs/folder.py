"""A run on disk: `run.json`, and in `trials/` one JSON file and one server log a trial."""

import contextlib
import fcntl
import json
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic

from pydantic_core import from_json
from typing_extensions import TypeVar

from genesis_lab.errors import InputError
from genesis_lab.files import decode_text, write_atomically
from genesis_lab.runs.arms import ServerExperiment
from genesis_lab.runs.loader import require_study, with_arms
from genesis_lab.studies.ablation.experiment import DEFAULT_MIN_AGREEMENT, AblationExperiment

# Format 2 adds the models' commits, and the trials that measure distance and perplexity.
FORMAT = 2
MAX_LABEL = 80
Kind = TypeVar("Kind", bound=ServerExperiment, default=AblationExperiment)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Trial:
    """One boot of one server, and what was done with it."""

    id: str
    kind: str
    arm: str
    round: int | None
    started: str
    commit: str | None
    gpus: list[str]
    # What vLLM was given, after the device's defaults and the scaling for an emulated card.
    engine: dict[str, Any]
    # "ok", "boot_failed" or "run_failed"; the last two come with a cause.
    outcome: str
    cause: str | None = None
    boot_seconds: float | None = None
    result: dict[str, Any] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"


@dataclass
class Run(Generic[Kind]):
    folder: Path
    experiment: Kind
    rig: dict[str, Any]
    commit: str | None
    created: str
    trials: list[Trial] = field(default_factory=list)
    # By model, the commit that every boot serves.
    revisions: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT

    def save(self) -> None:
        header = {
            "format": self.format,
            "created": self.created,
            "commit": self.commit,
            "rig": self.rig,
            "revisions": self.revisions,
            "experiment": self.experiment.model_dump(mode="json"),
        }
        write_atomically(
            self.folder / "run.json", json.dumps(header, indent=1) + "\n", durable=True
        )
        (self.folder / "trials").mkdir(exist_ok=True)

    def new_log(self, label: str) -> Path:
        """Its stem is the next trial's id. The log of an interrupted trial is never reused."""
        taken = [file.name.partition("-")[0] for file in (self.folder / "trials").iterdir()]
        number = max((int(word) for word in taken if word.isdecimal()), default=0) + 1
        words = re.sub(r"[^A-Za-z0-9]+", "-", label)[-MAX_LABEL:].strip("-")
        log = self.folder / "trials" / f"{number:03}-{words}.log"
        log.touch()
        return log

    def add(self, trial: Trial) -> None:
        text = json.dumps(asdict(trial), separators=(",", ":")) + "\n"
        write_atomically(self.folder / "trials" / f"{trial.id}.json", text, durable=True)
        self.trials.append(trial)


def _compacted(trial: Trial) -> Trial:
    """As lists, a large run's tokens would take nine times the memory."""
    for workload in trial.result.get("workloads", ()):
        for request in workload["requests"]:
            request["token_ids"] = array("I", request["token_ids"])
    return trial


def _read(path: Path, keys: set[str]) -> dict[str, Any]:
    try:
        content = from_json(decode_text(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged or unreadable: {error}") from None
    if not isinstance(content, dict) or not keys <= content.keys():
        raise InputError(f"{path} is not a file of a genesis-lab run.")
    return content


def exists(folder: Path) -> bool:
    return (folder / "run.json").is_file()


def read_header(folder: Path, study: str, keys: set[str]) -> dict[str, Any]:
    if not exists(folder):
        raise InputError(f"{folder} holds no run: it has no run.json.")
    if (version := _read(folder / "run.json", {"format"})["format"]) not in range(1, FORMAT + 1):
        raise InputError(
            f"{folder} has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade genesis-lab."
        )
    try:
        require_study(_read(folder / "run.json", {"experiment"})["experiment"], study)
    except AttributeError:
        raise InputError(f"{folder / 'run.json'} is not a file of a genesis-lab run.") from None
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    return _read(folder / "run.json", {"rig", "commit", "created", *keys})


def _number(path: Path) -> tuple[int, str]:
    """Trial 1000 comes after 999."""
    return len(path.name.partition("-")[0]), path.name


def open_run(folder: Path, **overrides: Any) -> Run:
    return open_as(AblationExperiment, folder, **overrides)


def open_as(schema: type[Kind], folder: Path, **overrides: Any) -> Run[Kind]:
    header = read_header(folder, schema.model_fields["study"].default, set())
    keys = {trial_field.name for trial_field in fields(Trial)}
    records = (_read(path, keys) for path in sorted(folder.glob("trials/[0-9]*.json"), key=_number))
    trials = [_compacted(Trial(**{key: record[key] for key in keys})) for record in records]
    return Run(
        folder,
        with_arms(schema, _experiment_keys(header), overrides),
        header["rig"],
        header["commit"],
        header["created"],
        trials,
        header.get("revisions", {}),
        header["format"],
    )


def _experiment_keys(header: dict[str, Any]) -> dict[str, Any]:
    """Format 1 saved the default `min_agreement` as if the user had set it."""
    keys = dict(header["experiment"])
    if header["format"] == 1 and keys.get("min_agreement") == DEFAULT_MIN_AGREEMENT:
        del keys["min_agreement"]
    return keys


def differences(recorded: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    found = []
    for key in sorted(recorded.keys() | present.keys()):
        old, new = recorded.get(key), present.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            found += [f"{key}.{inner}" for inner in differences(old, new)]
        elif old != new:
            found.append(f"{key} was {old!r} and is {new!r}")
    return found


def refuse(folder: Path, what: str, changes: Sequence[str]) -> None:
    if changes:
        raise InputError(
            f"{folder} holds a run of {what}: {'; '.join(changes[:3])}. Use a new folder."
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder and refuses a second writer. The lock ends with its process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {folder}.") from None
        yield
