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

MAX_SETTINGS = 32
MAX_TOKENS = 2**22
DEFAULT_RESOLUTION = 2048
# A utilisation or a cache size, by the experiment's axis. None leaves the engine as it is.
Setting = float | None
Ceiling = Annotated[Literal["boot", "prompt", "chat", "concurrent"], BeforeValidator(lower_case)]
AsList = BeforeValidator(as_list)
SortedUnique = AfterValidator(sorted_unique)
_AXES = ("utilisation", "cache_gib")


class CliffExperiment(ServerExperiment):
    FREE_KEYS: ClassVar[set[str]] = ServerExperiment.FREE_KEYS | {
        "refine",
        "confirm",
        "max_boots",
        "min_tokens_per_second",
    }

    IDENTIFYING_KEYS: ClassVar[set[str]] = {"utilisation", "cache_gib", "target", "ceilings"}

    study: Annotated[Literal["cliff"], BeforeValidator(lower_case)] = "cliff"
    utilisation: Annotated[list[Annotated[float, Field(gt=0, le=1)]], AsList, SortedUnique] = Field(
        default_factory=list, max_length=MAX_SETTINGS
    )
    cache_gib: Annotated[list[Annotated[float, Field(gt=0, le=4096)]], AsList, SortedUnique] = (
        Field(default_factory=list, max_length=MAX_SETTINGS)
    )
    refine: int = Field(2, ge=0, le=MAX_SETTINGS)
    target: int | None = Field(None, ge=1, le=MAX_TOKENS)
    ceilings: Annotated[list[Ceiling], AsList] = Field([BOOT, PROMPT], min_length=1)  # type: ignore[list-item]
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
        """Returns how near to bring an edge's two sides, in tokens.

        A crash is placed to within one engine step, so by default nothing finer is sought.
        """
        step_tokens = options.read_integer(self.servers[arm].engine, "max_num_batched_tokens")
        return self.resolution or step_tokens or DEFAULT_RESOLUTION

    def length_limit_for(self, arm: str) -> int:
        """Returns the longest `max_model_len` that is worth trying."""
        if max_model_len := options.read_integer(self.servers[arm].engine, "max_model_len"):
            return max_model_len
        return (
            self.target + self.output_tokens
            if self.target
            else models.max_context_length(self.model)
        )

    def server_at(self, arm: str, setting: Setting, max_model_len: int | None) -> ServerSpec:
        """Returns the arm's server at that memory setting and length."""
        changes: dict[str, Any] = {"max_model_len": max_model_len}
        if setting is not None and self.utilisation:
            changes["gpu_memory_utilization"] = setting
        elif setting is not None:
            changes["kv_cache_memory_bytes"] = round(setting * GIB)
        return replace(self.servers[arm], engine=options.merge(self.servers[arm].engine, changes))

    def check_for(self, device: Device) -> None:
        super().check_for(device)
        if device == "cpu" and self.utilisation:
            raise InputError("utilisation is a share of a GPU. On a CPU, use cache_gib.")
        if not all(options.read_integer(s.engine, "max_model_len") for s in self.servers.values()):
            context = models.max_context_length(self.model)
            if (self.target or 0) + self.output_tokens > context:
                raise InputError(f"the target and its answer pass the model's {context:,} tokens.")

    @model_validator(mode="after")
    def _has_one_axis(self) -> Self:
        if self.utilisation and self.cache_gib:
            raise InputError("give utilisation or cache_gib, not both: a cache size overrides it.")
        return self

    def _check_can_run(self) -> None:
        super()._check_can_run()
        if any(arm.request for arm in self.all_arms.values()):
            raise InputError("a cliff sends its own requests, so `request` is for ablations.")

    def _check_server(self, server: ServerSpec) -> None:
        super()._check_server(server)
        engine = server.engine
        if server.url:
            raise InputError("a cliff kills servers, so it boots its own: remove `url`.")
        if self.utilisation and "kv_cache_memory_bytes" in engine:
            raise InputError("engine.kv_cache_memory_bytes would override every utilisation.")
        if CHAT in self.ceilings and engine.get("enable_prefix_caching") is False:
            raise InputError("the chat ceiling needs prefix caching, which the engine has off.")
        # This raises now for a value that `resolution_for` could not read later.
        options.read_integer(engine, "max_num_batched_tokens")
        max_num_seqs = options.read_integer(engine, "max_num_seqs") or self.streams
        if CONCURRENT in self.ceilings and max_num_seqs < self.streams:
            raise InputError(f"streams is {self.streams}, and max_num_seqs only {max_num_seqs}.")
        needed = (self.target or 1) + self.output_tokens
        limit = options.read_integer(engine, "max_model_len")
        if limit and limit < needed:
            raise InputError(f"a probe needs {needed:,} tokens, and max_model_len is {limit:,}.")


EXPERIMENT = CliffExperiment
CliffRun = ServerRun[CliffExperiment]
