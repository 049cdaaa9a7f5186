"""What an ablation's experiment file may say."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from genesis_lab.errors import InputError, unknown
from genesis_lab.runs.arms import STOCK, EngineOptions, Setup, words
from genesis_lab.schema import Section, lower_case
from genesis_lab.server import models
from genesis_lab.server.spec import Device, ServerSpec
from genesis_lab.workloads.prompts import Workload


def _workloads(given: Any) -> Any:
    given = words(given)
    if not isinstance(given, list):
        return given
    return [{"kind": item} if isinstance(item, str) else item for item in given]


class Reference(Section):
    model: str | None = None
    engine: EngineOptions = Field(default_factory=dict)


class Experiment(Setup):
    FREE_KEYS: ClassVar[set[str]] = Setup.FREE_KEYS | {"rounds", "baseline", "min_agreement"}

    study: Annotated[Literal["ablation"], BeforeValidator(lower_case)] = "ablation"
    baseline: str | None = None
    rounds: int = Field(3, ge=1, le=1000)
    side_by_side: bool = False
    workloads: Annotated[list[Workload], BeforeValidator(_workloads)] = Field(
        [Workload(kind="prose"), Workload(kind="code")], min_length=1, max_length=32
    )

    reference: Reference = Reference()
    min_agreement: float = Field(0.9, gt=0, le=1)

    @property
    def baseline_arm(self) -> str:
        if self.baseline is None:
            return STOCK if STOCK in self.servers else next(iter(self.servers))
        if self.baseline in self.servers:
            return self.baseline
        for name in self.servers:
            if name.lower() == self.baseline.lower():
                return name
        raise unknown("baseline arm", self.baseline, self.servers)

    def check_for(self, device: Device) -> None:
        super().check_for(device)
        if self.reference.model:
            models.check(self.reference.model)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        names = [workload.name for workload in self.workloads]
        if len(set(names)) < len(names):
            raise InputError(f"the workload {max(names, key=names.count)!r} is given twice.")
        if self.side_by_side and self.card_gib:
            raise InputError("card_gib needs the GPU to itself; switch side_by_side off.")
        _ = self.baseline_arm
        return self

    def _check_server(self, server: ServerSpec) -> None:
        super()._check_server(server)
        if self.side_by_side and "kv_cache_memory_bytes" not in server.engine:
            raise InputError("side_by_side needs engine.kv_cache_memory_bytes, or one takes all.")
        needed = max((w.prompt_tokens or 1) + w.output_tokens for w in self.workloads)
        limit = server.engine.get("max_model_len")
        if isinstance(limit, int) and 0 < limit < needed:
            raise InputError(f"a workload needs {needed:,} tokens, and max_model_len is {limit:,}.")
