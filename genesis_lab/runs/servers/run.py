"""A run of servers: in `trials/`, one JSON file and one server log for each boot."""

import json
import re
from array import array
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from genesis_lab.errors import InputError
from genesis_lab.files import decode_text, write_atomically
from genesis_lab.runs.run import Run
from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.runs.servers.trial import Trial, TrialKind

MAX_LABEL_LENGTH = 80
ServerExperimentT = TypeVar("ServerExperimentT", bound=ServerExperiment)
_TRIAL_KEYS = {trial_field.name for trial_field in fields(Trial)}


@dataclass
class ServerRun(Run[ServerExperimentT]):
    trials: list[Trial] = field(default_factory=list)
    # By model, the commit that every boot serves.
    revisions: dict[str, str] = field(default_factory=dict)

    @property
    def record_count(self) -> int:
        return len(self.trials)

    def header(self) -> dict[str, Any]:
        patches = {id_: asdict(info) for id_, info in self.experiment.patch_infos().items()}
        return super().header() | {"revisions": self.revisions, "patches": patches}

    def save(self) -> None:
        super().save()
        (self.folder / "trials").mkdir(exist_ok=True)

    def new_log(self, label: str) -> Path:
        """Creates a log whose stem is the next trial's id. An interrupted one is never reused."""
        prefixes = [file.name.partition("-")[0] for file in (self.folder / "trials").iterdir()]
        number = max((int(prefix) for prefix in prefixes if prefix.isdecimal()), default=0) + 1
        slug = re.sub(r"[^A-Za-z0-9]+", "-", label)[-MAX_LABEL_LENGTH:].strip("-")
        log = self.folder / "trials" / f"{number:03}-{slug}.log"
        log.touch()
        return log

    def add(self, trial: Trial) -> None:
        text = json.dumps(asdict(trial), separators=(",", ":")) + "\n"
        write_atomically(self.folder / "trials" / f"{trial.id}.json", text, durable=True)
        self.trials.append(trial)


def read_trials(folder: Path, kinds: Iterable[TrialKind[Any]]) -> list[Trial]:
    """Returns the folder's trials in order, each with a result of the type that its kind has."""
    validators = {kind.name: TypeAdapter(kind.result_type) for kind in kinds}
    trials = []
    for path in sorted(folder.glob("trials/[0-9]*.json"), key=_trial_order):
        trial = _read_trial(path)
        if trial.ok and trial.kind in validators:
            try:
                validators[trial.kind].validate_python(trial.result)
            except ValidationError as error:
                problem = error.errors()[0]
                place = ".".join(map(str, ["result", *problem["loc"]]))
                raise InputError(f"{path} is damaged ({place}: {problem['msg']}).") from None
        _pack_token_ids(trial)
        trials.append(trial)
    return trials


def _trial_order(path: Path) -> tuple[int, str]:
    """Sorts trial 1000 after 999."""
    return len(path.name.partition("-")[0]), path.name


def _read_trial(path: Path) -> Trial:
    try:
        record = from_json(decode_text(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged or unreadable: {error}") from None
    if not isinstance(record, dict) or not record.keys() >= _TRIAL_KEYS:
        raise InputError(f"{path} is not a file of a genesis-lab run.")
    return Trial(**{key: record[key] for key in _TRIAL_KEYS})


def _pack_token_ids(trial: Trial) -> None:
    """As lists, a large run's tokens would take nine times the memory."""
    for workload in trial.result.get("workloads", ()):
        for request in workload["requests"]:
            request["token_ids"] = array("I", request["token_ids"])
