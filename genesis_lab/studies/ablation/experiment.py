"""What an ablation's experiment file may say."""

import functools
import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from genesis_lab.errors import InputError, unknown
from genesis_lab.runs.checks.experiment import DEFAULT_MIN_AGREEMENT, TimedExperiment
from genesis_lab.runs.servers import sweep as sweeps
from genesis_lab.runs.servers.arms import (
    STOCK,
    Arm,
    Name,
    Patches,
    canonical_patch_ids,
    split_if_text,
)
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.schema import lower_case, snake_case
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.ablation import designs
from genesis_lab.studies.ablation.designs import ALL
from genesis_lab.workloads import request_fields
from genesis_lab.workloads.prompts import Workload
from genesis_lab.workloads.request_fields import THINKING_BUDGET

Design = Literal["arms", "add-one", "leave-one-out", "factorial", "screening", "blame"]


def _expand_factors(factors: Any) -> Any:
    """Turns a list of patches into one factor for each."""
    factors = split_if_text(factors)
    if isinstance(factors, dict) and any(isinstance(factor, list) for factor in factors.values()):
        raise InputError("a factor is on or off. For several levels of an option, use `sweep`.")
    if not isinstance(factors, list):
        return factors
    if not all(isinstance(factor, str) for factor in factors):
        raise InputError("give a list of patches, or a mapping from a name to what it changes.")
    return {entry: {"patches": [entry]} for entry in canonical_patch_ids(factors)}


def _design_name(word: Any) -> Any:
    return snake_case(word).replace("_", "-").replace(" ", "-") if isinstance(word, str) else word


def _check_thinking_budget(workload: Workload, server: ServerSpec) -> None:
    budget = workload.fields.get(THINKING_BUDGET)
    if budget is None:
        return
    has_unseen_options = server.url or (server.container and server.container.compose)
    if not (has_unseen_options or {"reasoning_parser", "reasoning_config"} & server.engine.keys()):
        raise InputError(
            f"{THINKING_BUDGET} needs engine.reasoning_parser, such as qwen3, or "
            "engine.reasoning_config: vLLM must know where thinking starts and ends."
        )
    if workload.kind == "arithmetic" and budget >= workload.max_tokens:
        raise InputError(
            f"a {THINKING_BUDGET} of {budget:,} leaves no room for an answer in "
            f"{workload.max_tokens:,} tokens. Raise the workload's output_tokens."
        )


class AblationExperiment(TimedExperiment):
    FREE_KEYS: ClassVar[set[str]] = TimedExperiment.FREE_KEYS | {
        "rounds",
        "baseline",
        "min_agreement",
    }

    study: Annotated[Literal["ablation"], BeforeValidator(lower_case)] = "ablation"
    baseline: str | None = None
    rounds: int = Field(3, ge=1, le=1000)
    side_by_side: bool = False
    design: Annotated[Design, BeforeValidator(_design_name)] = "arms"
    factors: Annotated[dict[Name, Arm], BeforeValidator(_expand_factors)] = Field(
        default_factory=dict
    )
    always: Patches = Field(default_factory=list)
    stop_early: bool = False
    ray: bool = False

    @classmethod
    def superseded_keys(cls, overrides: set[str]) -> set[str]:
        own = {"baseline", "design", "factors"} if "patches" in overrides else set()
        return super().superseded_keys(overrides) | own

    @classmethod
    def from_header(cls, header: Mapping[str, Any], /, **overrides: Any) -> Self:
        keys = dict(header["experiment"])
        # Format 1 saved the default as if the user had set it.
        if header["format"] == 1 and keys.get("min_agreement") == DEFAULT_MIN_AGREEMENT:
            del keys["min_agreement"]
        return super().from_header({**header, "experiment": keys}, **overrides)

    def comparable_keys(self) -> dict[str, Any]:
        workloads = {workload.name: workload.model_dump() for workload in self.workloads}
        return super().comparable_keys() | {"workloads": workloads}

    @model_validator(mode="before")
    @classmethod
    def _default_to_one_round(cls, given: Any) -> Any:
        """A screen and a blame boot each mix once, unless `rounds` says otherwise."""
        keys = {snake_case(k): v for k, v in given.items()} if isinstance(given, dict) else {}
        if _design_name(keys.get("design")) in ("screening", "blame") and "rounds" not in keys:
            return given | {"rounds": 1}
        return given

    @cached_property
    def mixes(self) -> designs.Mixes:
        """The factors that each arm has on. Empty for named arms."""
        return {} if self.design == "arms" else designs.mixes(self.design, list(self.factors))

    def with_mixes(self, mixes: designs.Mixes) -> "AblationExperiment":
        """Returns a copy that has these arms too."""
        copy = self.model_construct(
            **{name: getattr(self, name) for name in type(self).model_fields}
        )
        copy._recorded_patches = self._recorded_patches
        vars(copy)["mixes"] = self.mixes | mixes
        return copy

    @cached_property
    def all_arms(self) -> dict[str, Arm]:
        base = Arm.model_construct(patches=self.always)
        if not self.mixes:
            named = self._named_arms()
            return {name: arm if arm.url else base.plus(arm) for name, arm in named.items()}
        return {
            name: functools.reduce(Arm.plus, (self.factors[factor] for factor in mix), base)
            for name, mix in self.mixes.items()
        }

    @property
    def schedule(self) -> list[list[str]]:
        return designs.schedule(self.design, list(self.servers), self.rounds)

    @property
    def baseline_arm(self) -> str:
        if self.baseline is None and self.design == "leave-one-out":
            return ALL
        if self.baseline is None and self.sweep:
            return self._sweep_baseline()
        if self.baseline is None:
            return STOCK if STOCK in self.servers else next(iter(self.servers))
        if self.baseline in self.servers:
            return self.baseline
        for name in self.servers:
            if name.lower() == self.baseline.lower():
                return name
        raise unknown("baseline arm", self.baseline, self.servers)

    def _sweep_baseline(self) -> str:
        """Returns the stock arm at the levels that are nearest to the experiment's own settings."""
        shared = Arm.model_construct(engine=self.engine, env=self.env)
        own_settings = self.engine | sweeps.settings_of(shared)

        def likeness(arm: str) -> tuple[bool, int]:
            base, levels = self.swept_arms[arm]
            return base == STOCK, sum(own_settings.get(f) == level for f, level in levels.items())

        return max(self.swept_arms, key=likeness)

    def _check_design(self) -> None:
        if self.design == "arms":
            if self.factors:
                raise InputError("`factors` need a `design`, such as add-one or screening.")
            return
        if self.sweep:
            raise InputError("`sweep` tries every level of every factor, so it takes no `design`.")
        if self.patches or self.arms:
            raise InputError("a design makes its own arms: use `factors` and `always` instead.")
        if self.stop_early and self.design in ("screening", "blame"):
            raise InputError(f"stop_early is for designs with repeated rounds, not {self.design}.")
        if self.perplexity_workloads and self.design == "blame":
            raise InputError("blame looks for crashes and wrong output; drop `perplexity`.")
        if self.ray and self.design == "blame":
            raise InputError("blame boots one server at a time; switch `ray` off.")
        if {STOCK, ALL} & set(self.factors) or any(factor.url for factor in self.factors.values()):
            raise InputError(f"a factor cannot be a `url`, or be named {STOCK} or {ALL}.")
        self._check_factors_combine()

    def _check_factors_combine(self) -> None:
        """An arm's name must say what it has, so no factor may imply or undo another."""
        if self.design == "add-one":
            return
        designs.refuse_shared_settings(self.factors)
        if self.design == "blame":
            return
        plans = {name: self._server(factor).plan.settings for name, factor in self.factors.items()}
        for name, other in itertools.permutations(plans, 2):
            if self.factors[other].patches and plans[other].keys() <= plans[name].keys():
                raise InputError(f"{name} switches {other} on too. Move {other} to `always`.")

    def _check_can_run(self) -> None:
        super()._check_can_run()
        for number, workload in enumerate(self.workloads, 1):
            try:
                request_fields.check(workload.request)
            except InputError as error:
                raise InputError(f"workloads.{number}.request: {error}") from None
        for arm in self.servers:
            try:
                self._check_workloads_of(arm)
            except InputError as error:
                raise InputError(f"arm {arm!r}: {error}") from None
        self._check_workload_names()
        if self.side_by_side and self.card_gib:
            raise InputError("card_gib needs the GPU to itself; switch side_by_side off.")
        self._check_design()

    @model_validator(mode="after")
    def _has_its_baseline(self) -> Self:
        _ = self.baseline_arm
        return self

    def _check_server(self, server: ServerSpec) -> None:
        super()._check_server(server)
        if self.side_by_side and "kv_cache_memory_bytes" not in server.engine and not server.url:
            raise InputError("side_by_side needs engine.kv_cache_memory_bytes, or one takes all.")

    def _check_workloads_of(self, arm: str) -> None:
        server = self.servers[arm]
        workloads = self.timed_workloads_of(arm)
        for workload in workloads:
            _check_thinking_budget(workload, server)
        timed = [(w.prompt_tokens or 1) + w.max_tokens for w in workloads]
        scored = [(w.prompt_tokens or 1) + 1 for w in self.perplexity_workloads]
        needed = max(timed + scored)
        limit = server.engine.get("max_model_len")
        if isinstance(limit, int) and 0 < limit < needed:
            raise InputError(f"a workload needs {needed:,} tokens, and max_model_len is {limit:,}.")


EXPERIMENT = AblationExperiment
AblationRun = ServerRun[AblationExperiment]
