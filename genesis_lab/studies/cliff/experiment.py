"""What a cliff's experiment file may say."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from genesis_lab.errors import InputError
from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.schema import as_list, lower_case, sorted_unique
from genesis_lab.server import models, options
from genesis_lab.server.command import GIB
from genesis_lab.server.spec import Device, ServerSpec
from genesis_lab.workloads.ceilings import BOOT, CEILINGS, CHAT, CONCURRENT, PROMPT

MAX_SETTINGS, MAX_TOKENS = 32, 2**22
# A utilisation or a cache size, by the experiment's axis. None is the engine's own.
Setting = float | None
Ceiling = Annotated[Literal["boot", "prompt", "chat", "concurrent"], BeforeValidator(lower_case)]
Several, Distinct = BeforeValidator(as_list), AfterValidator(sorted_unique)
_AXES = ("utilisation", "cache_gib")


class CliffExperiment(ServerExperiment):
    FREE_KEYS: ClassVar[set[str]] = ServerExperiment.FREE_KEYS | {
        *("refine", "confirm", "max_boots", "min_tokens_per_second")
    }

    IDENTIFYING_KEYS: ClassVar[set[str]] = {"utilisation", "cache_gib", "target", "ceilings"}

    study: Annotated[Literal["cliff"], BeforeValidator(lower_case)] = "cliff"
    utilisation: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Several, Distinct] = Field(
        default_factory=list, max_length=MAX_SETTINGS
    )
    cache_gib: Annotated[list[Annotated[float, Field(gt=0, le=4096)]], Several, Distinct] = Field(
        default_factory=list, max_length=MAX_SETTINGS
    )
    refine: int = Field(2, ge=0, le=MAX_SETTINGS)
    target: int | None = Field(None, ge=1, le=MAX_TOKENS)
    ceilings: Annotated[list[Ceiling], Several] = Field([BOOT, PROMPT], min_length=1)  # type: ignore[list-item]
    resolution: int | None = Field(None, ge=1, le=MAX_TOKENS)
    output_tokens: int = Field(16, ge=1, le=2**16)
    repeats: int = Field(1, ge=1, le=100)
    streams: int = Field(4, ge=2, le=256)
    confirm: bool = True
    max_boots: int = Field(16, ge=1, le=1000)
    min_tokens_per_second: float | None = Field(None, gt=0)

    @classmethod
    def superseded_keys(cls, overrides: set[str]) -> set[str]:
        """An override of either axis replaces the file's."""
        axes = set(_AXES) if overrides & set(_AXES) else set()
        return super().superseded_keys(overrides) | axes

    @property
    def settings(self) -> list[Setting]:
        return [*self.utilisation, *self.cache_gib] or [None]

    @property
    def run_time_ceilings(self) -> list[str]:
        return [ceiling for ceiling in CEILINGS if ceiling in self.ceilings and ceiling != BOOT]

    def resolution_for(self, arm: str) -> int:
        """A death is placed to within one step, so by default nothing finer is sought."""
        step = options.whole_number(self.servers[arm].engine, "max_num_batched_tokens")
        return self.resolution or step or 2048

    def server_at(self, arm: str, setting: Setting, max_model_len: int | None) -> ServerSpec:
        changes: dict[str, Any] = {"max_model_len": max_model_len}
        if setting is not None and self.utilisation:
            changes["gpu_memory_utilization"] = setting
        elif setting is not None:
            changes["kv_cache_memory_bytes"] = round(setting * GIB)
        return replace(self.servers[arm], engine=options.merged(self.servers[arm].engine, changes))

    def check_for(self, device: Device) -> None:
        super().check_for(device)
        if device == "cpu" and self.utilisation:
            raise InputError("utilisation is a share of a GPU. On a CPU, use cache_gib.")
        if not all(options.whole_number(s.engine, "max_model_len") for s in self.servers.values()):
            full = models.full_context(self.model)
            if (self.target or 0) + self.output_tokens > full:
                raise InputError(f"the target and its answer pass the model's {full:,} tokens.")

    @model_validator(mode="after")
    def _has_one_axis(self) -> Self:
        if self.utilisation and self.cache_gib:
            raise InputError("give utilisation or cache_gib, not both: a cache size overrides it.")
        return self

    def _check_server(self, server: ServerSpec) -> None:
        super()._check_server(server)
        engine = server.engine
        if server.url:
            raise InputError("a cliff kills servers, so it boots its own: remove `url`.")
        if self.utilisation and "kv_cache_memory_bytes" in engine:
            raise InputError("engine.kv_cache_memory_bytes would override every utilisation.")
        if CHAT in self.ceilings and engine.get("enable_prefix_caching") is False:
            raise InputError("the chat ceiling needs prefix caching, which the engine has off.")
        options.whole_number(engine, "max_num_batched_tokens")
        sequences = options.whole_number(engine, "max_num_seqs") or self.streams
        if CONCURRENT in self.ceilings and sequences < self.streams:
            raise InputError(f"streams is {self.streams}, and max_num_seqs only {sequences}.")
        needed = (self.target or 1) + self.output_tokens
        if (limit := options.whole_number(engine, "max_model_len") or needed) < needed:
            raise InputError(f"a probe needs {needed:,} tokens, and max_model_len is {limit:,}.")


EXPERIMENT = CliffExperiment
CliffRun = ServerRun[CliffExperiment]
