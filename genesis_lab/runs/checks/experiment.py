"""What a study of servers says when it times workloads and checks their answers."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from genesis_lab.errors import InputError
from genesis_lab.files import file_digest
from genesis_lab.runs.servers.arms import EngineOptions, split_if_text
from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.schema import Section, lower_case
from genesis_lab.server import models
from genesis_lab.server.spec import Device
from genesis_lab.workloads import perplexity, prompt_file, source_files
from genesis_lab.workloads.prompts import CODING_KINDS, Workload

_SAMPLED = {"warm_ups": 3, "requests": 5, "temperature": 0.6, "top_p": 0.95, "top_k": 20}
# The protocol of club-3090's benchmarks.
COMMUNITY = [
    {"kind": "prose", "output_tokens": 1000, **_SAMPLED},
    {"kind": "code", "output_tokens": 800, **_SAMPLED},
]
# The rule of run folders of format 1, which hold no distances.
DEFAULT_MIN_AGREEMENT = 0.9
DEFAULT_WORKLOADS = [Workload(kind="prose"), Workload(kind="code")]


def _expand_workloads(workloads: Any) -> Any:
    """Lets a workload be given by its kind alone, and `community` stand for that protocol."""
    workloads = split_if_text(workloads)
    if not isinstance(workloads, list):
        return workloads
    expanded = []
    for workload in workloads:
        if lower_case(workload) == "community":
            expanded += COMMUNITY
        else:
            expanded.append({"kind": workload} if isinstance(workload, str) else workload)
    return expanded


Workloads = Annotated[list[Workload], BeforeValidator(_expand_workloads)]


class Reference(Section):
    model: str | None = None
    engine: EngineOptions = Field(default_factory=dict)


class TimedExperiment(ServerExperiment):
    workloads: Workloads = Field(DEFAULT_WORKLOADS, min_length=1, max_length=32)
    reference: Reference = Reference()
    min_agreement: float | None = Field(None, gt=0, le=1)

    @property
    def timed_workloads(self) -> list[Workload]:
        """Never empty, since a cost in perplexity is reported beside a speed."""
        return [w for w in self.workloads if w.kind != "perplexity"] or DEFAULT_WORKLOADS

    def timed_workloads_of(self, arm: str) -> list[Workload]:
        """Returns the timed workloads with the arm's `request` fields on top of their own."""
        fields = self.all_arms[arm].request
        return [workload.with_fields(fields) for workload in self.timed_workloads]

    @property
    def perplexity_workloads(self) -> list[Workload]:
        return [workload for workload in self.workloads if workload.kind == "perplexity"]

    def _check_workload_names(self) -> None:
        names = [workload.name for workload in self.workloads]
        if len(set(names)) < len(names):
            raise InputError(f"the workload {max(names, key=names.count)!r} is given twice.")

    def check_for(self, device: Device) -> None:
        super().check_for(device)
        if self.reference.model:
            models.check(self.reference.model)

    def input_digests(self) -> dict[str, str]:
        files = [workload.file for workload in self.timed_workloads if workload.file]
        for file in files:
            prompt_file.read(file)
        for workload in self.perplexity_workloads:
            perplexity.read(workload.file)
            files.append(workload.file or str(perplexity.DEFAULT_TEXT))
        if any(workload.kind in CODING_KINDS for workload in self.workloads):
            files += [str(source.packaged_path) for source in source_files.FILES]
        return super().input_digests() | {Path(file).name: file_digest(file) for file in files}
