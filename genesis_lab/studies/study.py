"""The declaration of a study: all that the notebooks and the command line know about it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from genesis_lab.findings import Finding
from genesis_lab.report import provenance
from genesis_lab.report.changes import Change
from genesis_lab.report.frames import FrameSpec
from genesis_lab.report.sections import Sections
from genesis_lab.report.summary import Summary
from genesis_lab.runs.search import RunT, Search
from genesis_lab.server.spec import ServerSpec


@dataclass(frozen=True)
class BestArm:
    """The server that a run recommends, with what the user should know about that choice."""

    name: str
    spec: ServerSpec
    findings: list[Finding]


@dataclass(frozen=True)
class Study(Generic[RunT]):
    search: Search[Any, RunT]
    notebook: Path
    summarise: Callable[[RunT], Summary]
    frames: Sequence[FrameSpec] = ()
    # Called with the run, its origin, its frames, and the `report_parameters` by name.
    sections: Callable[..., Sections[RunT]] = Sections

    # The experiment's keys that a notebook or a flag may override. Setting one starts measuring.
    parameters: tuple[str, ...] = ()
    # Keys that change only how a run is read, so that a replay takes them too.
    replay_parameters: tuple[str, ...] = ()
    # Parameters that are no keys of the experiment, each with what checks its value.
    report_parameters: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    # Parameters that its function in `notebook` turns into an experiment.
    launch_parameters: tuple[str, ...] = ()
    # The shipped experiment that parameters alone apply to. Without one, they are all there is.
    default_experiment: str | None = None
    # What the notebook shows when nothing is set.
    recording: Path | None = None

    # Called with two runs and the margin within which speeds are the same.
    compare: Callable[[RunT, RunT, float], Iterable[Change]] | None = None
    # Called with a run, and the arm that the user named if any.
    best_arm: Callable[[RunT, str | None], BestArm] | None = None
    # Called with the sections once `genesis-lab run` has written the report. It prints the result.
    after_command: Callable[[Any], object] | None = None
    # The defaults suit a study of servers.
    hardware: Callable[[Any], str] = provenance.hardware
    caveats: Callable[[Any], list[str]] = provenance.caveats

    @property
    def name(self) -> str:
        return str(self.search.experiment_type.model_fields["study"].default)

    @property
    def notebook_parameters(self) -> tuple[str, ...]:
        own = (*self.parameters, *self.replay_parameters, *self.report_parameters)
        return ("experiment", "out", *self.launch_parameters, *own, "budget_minutes")
