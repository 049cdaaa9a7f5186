"""What every study's run has in memory."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from genesis_lab.files import write_atomically
from genesis_lab.runs.experiment import Experiment
from genesis_lab.runs.folder import FORMAT, HEADER

ExperimentT = TypeVar("ExperimentT", bound=Experiment)


@dataclass
class Run(ABC, Generic[ExperimentT]):
    folder: Path
    experiment: ExperimentT
    rig: dict[str, Any]
    commit: str | None
    created: str
    format: int = field(default=FORMAT, kw_only=True)

    @property
    @abstractmethod
    def record_count(self) -> int:
        """How many trials it has recorded, failed ones among them."""

    def header(self) -> dict[str, Any]:
        """Returns the content of `run.json`. A study may add keys."""
        return {
            "format": self.format,
            "created": self.created,
            "commit": self.commit,
            "rig": self.rig,
            "experiment": self.experiment.saved_keys(),
        }

    def save(self) -> None:
        text = json.dumps(self.header(), indent=1) + "\n"
        write_atomically(self.folder / HEADER, text, durable=True)
