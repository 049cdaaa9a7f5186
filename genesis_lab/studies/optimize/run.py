"""A run of `optimize`. Its header keeps the plan and each decision, so it replays anywhere."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from genesis_lab.errors import InputError
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.optimize.experiment import YOURS, OptimizeExperiment
from genesis_lab.studies.optimize.needs import Needs
from genesis_lab.studies.optimize.planning.space import Config, Space
from genesis_lab.studies.optimize.planning.steps import Ending, Stage, Step
from genesis_lab.workloads.prompts import Workload


@dataclass(frozen=True)
class TriedConfig:
    name: str
    config: Config
    # The keys of an arm, on top of the user's own config.
    changes: dict[str, Any]


@dataclass(frozen=True)
class Entry:
    step: Step
    # Its trials are those from this index up to the next entry's.
    first_trial: int


@dataclass
class Journal:
    needs: Needs
    # The longest request that the user's own config takes too.
    shared_context: int
    workloads: list[Workload]
    space: Space
    configs: list[TriedConfig] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    ending: Ending | None = None


JOURNAL_TYPE = TypeAdapter(Journal)


@dataclass
class OptimizeRun(ServerRun[OptimizeExperiment]):
    journal: Journal = field(kw_only=True)

    def header(self) -> dict[str, Any]:
        return super().header() | {"journal": JOURNAL_TYPE.dump_python(self.journal, mode="json")}

    def tried(self, config: Config) -> TriedConfig | None:
        return next((tried for tried in self.journal.configs if tried.config == config), None)

    def name_of(self, config: Config) -> str:
        return {tried.config: tried.name for tried in self.journal.configs}[config]

    def changes_of(self, config: Config) -> dict[str, Any]:
        return {tried.config: tried.changes for tried in self.journal.configs}[config]

    def server_of(self, config: Config) -> ServerSpec:
        return self.experiment.server_with(self.changes_of(config))

    def begin(self, step: Step, changes: dict[str, Any]) -> None:
        """Writes the step down before it boots. A config keeps the changes of its first boot."""
        journal = self.journal
        if not self.tried(step.config):
            name = f"config {len(journal.configs)}" if any(step.config) else YOURS
            journal.configs.append(TriedConfig(name, step.config, changes))
        journal.entries.append(Entry(step, len(self.trials)))
        self.save()

    def steps(self) -> list[tuple[Step, list[Trial]]]:
        """Returns each step with its trials. The last may lack some."""
        entries = self.journal.entries
        ends = [*(entry.first_trial for entry in entries[1:]), len(self.trials)]
        return [
            (entry.step, self.trials[entry.first_trial : end])
            for entry, end in zip(entries, ends, strict=False)
        ]

    def check_trials(self) -> None:
        """Raises InputError if a trial's file is gone, which would shift all later steps."""
        steps = self.steps()
        for number, (step, trials) in enumerate(steps, 1):
            if step.stage not in (Stage.SEARCH, Stage.ROUND):
                continue
            found = [(trial.arm, trial.round) for trial in trials]
            may_be_pending = number == len(steps) and not self.journal.ending
            if found != [(self.name_of(step.config), step.round)] and (found or not may_be_pending):
                raise InputError(
                    f"{self.folder} lacks a trial of {self.name_of(step.config)}. The search built "
                    "on it, so restore its file, or use a new folder."
                )
