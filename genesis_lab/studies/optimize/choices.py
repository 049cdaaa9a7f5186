"""Builds the space: what is worth trying on this model and device, and what the user wishes."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from genesis_lab.catalogue.presets import FAST, RECOMMENDED
from genesis_lab.errors import InputError
from genesis_lab.runs.servers import sweep
from genesis_lab.server.spec import Device
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.studies.optimize import levels
from genesis_lab.studies.optimize.experiment import OptimizeExperiment
from genesis_lab.studies.optimize.levels import CACHE, MIN_QUALITY_BY_CACHE, STATE, STEP
from genesis_lab.studies.optimize.needs import Needs, missing_options, own_deployment
from genesis_lab.studies.optimize.planning.space import Choice, Config, Level, Space
from genesis_lab.studies.optimize.wishes import (
    DRAFTER,
    MEMORY,
    NONE,
    OWN,
    PATCHES,
    SIZED,
    TRIMMED,
    UNSET,
)

EXTENDED = "extended"
# By choice, how much it may move the log speed.
SPREADS = {PATCHES: 0.25, DRAFTER: 0.2, CACHE: 0.08, STEP: 0.06, STATE: 0.03, MEMORY: 0.02}
OTHER_SPREAD = 0.15
STEP_SIZES = (1024, 2048, 4096, 8192)
# Steps nearer to the user's than this factor are not worth a boot.
MIN_STEP_RATIO = 1.4
DEPTHS_BY_METHOD = {"ngram": (4, 8), "dflash": (3, 5, 7)}
DEPTHS = (2, 3, 4, 5)
# Each of these has a neighbour that is as small and more precise, or smaller.
DOMINATED_CACHES = ("fp8_e5m2", "turboquant_k3v4_nc")
# Settings that people copy from old recipes. Each is tried without.
SLOW_SETTINGS = {
    "enforce_eager": (True,),
    "enable_prefix_caching": (False,),
    "async_scheduling": (False,),
    "compilation_config.cudagraph_mode": ("NONE", "PIECEWISE"),
}
_SET_THE_CACHE_SIZE = ("gpu_memory_utilization", "kv_cache_memory_bytes", "num_gpu_blocks_override")


@dataclass(frozen=True)
class _Builder:
    experiment: OptimizeExperiment
    needs: Needs
    device: Device

    @cached_property
    def own(self) -> Deployment:
        return own_deployment(self.experiment)

    @property
    def has_gdn(self) -> bool:
        return self.own.model.has("linear_num_value_heads")

    def _choice(
        self, name: str, own: Any, suggested: Sequence[Any], make: Callable[[Any], Level]
    ) -> Choice:
        """Returns the choice with our suggestions and the user's additions, or with their pins."""
        wished = self.experiment.pin.get(name) or self.experiment.add.get(name, [])
        values = [] if name in self.experiment.pin else [own, *suggested]
        values += [own if value == OWN else value for value in wished]
        own_level = replace(make(own), changes={})
        found = {own_level.label: own_level}
        offered = []
        for value in values:
            level = make(value)
            if level.is_lossy and not self.experiment.quality:
                if value not in wished:
                    continue
                raise InputError(
                    f"{name}={level.label} may cost quality. Say how much you allow, as in "
                    "--quality 0.5 for 0.5% of perplexity."
                )
            found.setdefault(level.label, level)
            offered.append(list(found).index(level.label))
        spread = SPREADS.get(name, OTHER_SPREAD)
        return Choice(name, tuple(found.values()), tuple(dict.fromkeys(offered)), spread)

    def _with_preset(self, preset: str, *more: str) -> str:
        """Returns the preset with those of the user's other patches that go with it."""
        in_preset = self.experiment.server_with({"patches": [preset]}).plan
        own_plan = self.own.spec.plan
        kept = (
            patch.id
            for patch in own_plan.patches
            if patch.id in own_plan.named and not in_preset.enables(patch)
        )
        words = [preset]
        for patch_id in dict.fromkeys([*kept, *more]):
            # A listed patch either is refused beside one that it conflicts with, or displaces it.
            with contextlib.suppress(InputError):
                plan = self.experiment.server_with({"patches": [*words, patch_id]}).plan
                if all(map(plan.enables, in_preset.patches)):
                    words.append(patch_id)
        return "+".join(words)

    @cached_property
    def simple_patches(self) -> str:
        return self._with_preset(RECOMMENDED)

    def patches(self) -> Choice:
        suggested = [self.simple_patches]
        if self.device == "cuda":
            suggested.append(self._with_preset(FAST))
            # Under a preset, GL8 steps aside on these models.
            if not self.has_gdn or self.own.model.has_experts:
                suggested.append(self._with_preset(RECOMMENDED, "GL8"))
        if self.own.spec.features.speculative_method == "ngram":
            suggested.append(self._with_preset(RECOMMENDED, "P77"))
        own = "+".join(self.own.spec.patches) or NONE
        return self._choice(PATCHES, own, suggested, partial(levels.patches, self.experiment))

    def _drafters(self) -> Iterator[str]:
        # A made-up acceptance would decide the contest.
        if not self.experiment.has_real_output:
            return
        yield NONE
        methods = [self.own.spec.features.speculative_method]
        if self.device == "cuda" and self.own.model.has("mtp_num_hidden_layers"):
            methods.append("mtp")
        elif self.device == "cuda" and not self.own.spec.features.has_drafter:
            methods.append("ngram")
        for method in filter(None, dict.fromkeys(methods)):
            yield from (f"{method}:{depth}" for depth in DEPTHS_BY_METHOD.get(method, DEPTHS))

    def drafter(self) -> Choice:
        make = partial(levels.drafter, self.own)
        return self._choice(DRAFTER, levels.own_drafter(self.own), list(self._drafters()), make)

    def _caches(self) -> list[str]:
        own_rank = levels.cache_rank(self.own.cache_type)
        return [
            name
            for name, min_quality in MIN_QUALITY_BY_CACHE.items()
            if name not in DOMINATED_CACHES and levels.cache_rank(name) != own_rank
            if levels.cache_rank(name) < own_rank or min_quality <= self.experiment.quality
        ]

    def _suggested_settings(self) -> dict[str, Sequence[Any]]:
        slow = {
            name: [UNSET]
            for name, values in SLOW_SETTINGS.items()
            if levels.own_setting(self.own, name) in values
        }
        if self.device == "cpu":
            return {name: slow[name] for name in slow.keys() & {"enable_prefix_caching"}}
        own_step = self.own.max_num_batched_tokens
        steps = [
            size
            for size in STEP_SIZES
            if max(size / own_step, own_step / size) >= MIN_STEP_RATIO
            and size >= self.needs.requests_at_once
        ]
        states = {STATE: ["float16"]} if self.has_gdn else {}
        return {CACHE: self._caches(), **states, STEP: steps, **slow}

    def settings(self) -> Iterator[Choice]:
        suggested = self._suggested_settings()
        wished = [*self.experiment.pin, *self.experiment.add]
        for name in dict.fromkeys([*suggested, *sorted(wished)]):
            if name not in (PATCHES, DRAFTER, MEMORY):
                own = levels.own_setting(self.own, name)
                make = partial(levels.setting, self.own, name)
                yield self._choice(name, own, suggested.get(name, ()), make)

    def memory(self) -> Choice:
        """Each level changes more of the user's file than the one before, to find more room."""
        engine = self.own.spec.engine
        extended = missing_options(self.needs, self.own)
        trimmed = {
            **extended,
            **dict.fromkeys(engine.keys() & set(_SET_THE_CACHE_SIZE)),
            "max_model_len": self.needs.context,
            "max_num_seqs": self.needs.requests_at_once,
        }
        if self.own.has_vision and not self.needs.images:
            trimmed["language_model_only"] = True
        trimmed = {
            name: value for name, value in sorted(trimmed.items()) if engine.get(name) != value
        }
        # The size itself depends on the other choices, and is added when a config boots.
        by_label = {EXTENDED: extended, TRIMMED: trimmed, SIZED: trimmed}
        gentlest = EXTENDED if extended else OWN
        labels = [gentlest, *([TRIMMED] if trimmed != extended else []), SIZED]
        if pinned := self.experiment.pin.get(MEMORY):
            labels = [gentlest if label == OWN else label for label in pinned]
        others = [
            Level(label, {"engine": by_label[label]}, edits=len(by_label[label]) + (label == SIZED))
            for label in labels
            if label != OWN
        ]
        first = 0 if OWN in labels else 1
        offered = tuple(range(first, len(others) + 1))
        return Choice(MEMORY, (Level(OWN), *others), offered, SPREADS[MEMORY])

    def simple_configs(self, choices: Sequence[Choice]) -> tuple[Config, ...]:
        patches, *others, memory = choices
        labels = [level.label for level in patches.levels]
        has_a_preset = bool({RECOMMENDED, FAST} & set(self.own.spec.patches))
        if has_a_preset or self.simple_patches not in labels:
            return ()
        preset = labels.index(self.simple_patches)
        middle = [0 if 0 in choice.offered else choice.offered[0] for choice in others]
        return tuple((preset, *middle, level) for level in memory.offered)


def build_space(experiment: OptimizeExperiment, needs: Needs, device: Device) -> Space:
    builder = _Builder(experiment, needs, device)
    settings = list(builder.settings())
    for first, second in itertools.combinations(settings, 2):
        if sweep.overlap(first.name, second.name):
            raise InputError(f"{first.name} and {second.name} set the same option.")
    choices = (builder.patches(), builder.drafter(), *settings, builder.memory())
    return Space(choices, builder.simple_configs(choices))
