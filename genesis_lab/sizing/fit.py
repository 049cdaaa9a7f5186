"""Predicts where a card's memory goes, what boots, and the longest prompt that survives."""

import bisect
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from genesis_lab.patches.layers import _reserves
from genesis_lab.server import gpus
from genesis_lab.server.command import GIB
from genesis_lab.server.options import read_integer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import (
    buffers,
    cache,
    cheap_heads,
    context_drafts,
    int8_prefill,
    scratch,
    weights,
)
from genesis_lab.sizing.allowances import (
    Allowances,
    Interval,
    for_assumed_bits,
    for_emulated_gpu,
    for_experts,
)
from genesis_lab.sizing.deployment import Deployment

# Indices into an interval: the case in which every allowance is low, likely or high.
LIGHT, LIKELY, HEAVY = range(3)
# An extensible cache leaves free the larger of these bytes and this fraction of the profiled peak.
MARGIN_BYTES = GIB
MARGIN_FRACTION = 0.75
# It keeps torch out of this much of that margin.
OUTSIDE_TORCH_BYTES = GIB // 2
# CUDA sees 23.56 GiB of an RTX 3090's 24, and 79.18 of an H100's 79.65.
DRIVER_BYTES = 0.44 * GIB
UNKNOWN_DRAFTER_BYTES = Interval(0.1, 0.6, 2.5).times(GIB)

# The parts of a breakdown, beside those of the weights.
CONTEXT = "CUDA context"
HEAD_COPY = "4-bit head"
INT8_PREFILL = "INT8 prefill"
LONG_BLOCKS = "long blocks"
WORKSPACE = "attention workspace"
GRAPHS = "CUDA graphs"
BUFFERS = "buffers"
CACHE = "cache"
FREE = "left for a step"


@dataclass(frozen=True)
class Fit:
    """The memory model of one deployment on one size of GPU. Sizes are in bytes per GPU.

    A method's `case` is LIGHT, LIKELY or HEAVY, and puts every allowance at that end at once.
    """

    deployment: Deployment
    card_bytes: float
    allowances: Allowances = field(default_factory=Allowances)
    assumed_bits: float | None = None
    block_tokens: int = cache.BLOCK_TOKENS
    # The parts to count of those that may step aside. None counts each that has room.
    kept_parts: tuple[str, ...] | None = None

    @cached_property
    def layout(self) -> cache.KVCacheLayout:
        return cache.layout(self.deployment, self.block_tokens)

    @cached_property
    def counted_weights(self) -> dict[str, float]:
        parts = weights.bytes_by_part(self.deployment, self.assumed_bits)
        parts[weights.LAYERS] += weights.rotary_bytes(self.deployment)
        return parts

    @cached_property
    def _loading_bytes(self) -> float:
        return weights.loading_bytes(self.deployment, self.assumed_bits)

    @cached_property
    def sizing_peak(self) -> float:
        """Returns the peak that vLLM measures before it sizes the KV cache."""
        return scratch.profile_run_peak(self.deployment)

    @cached_property
    def counted_headroom(self) -> float:
        return scratch.headroom_bytes(self.deployment)

    @cached_property
    def counted_graphs(self) -> float:
        return buffers.graph_bytes(self.deployment)

    @property
    def _fixed_cache_bytes(self) -> int | None:
        """Returns the KV cache size if an option sets it, or None if vLLM sizes the cache."""
        engine = self.deployment.spec.engine
        blocks = read_integer(engine, "num_gpu_blocks_override")
        cache_bytes = read_integer(engine, "kv_cache_memory_bytes")
        return blocks * self.layout.block_bytes if blocks else cache_bytes

    @property
    def _is_extensible(self) -> bool:
        is_enabled = self.deployment.spec.engine.get("enable_extensible_kv_cache") is not False
        return is_enabled and not self._fixed_cache_bytes

    @property
    def _budget_bytes(self) -> float:
        default = 1.0 if self._is_extensible else 0.92
        utilisation = self.deployment.spec.engine.get("gpu_memory_utilization", default)
        return float(utilisation * self.card_bytes)

    @cached_property
    def _patch_parts(self) -> dict[str, tuple[float, bool]]:
        """The bytes that patches add, in order of claim, and whether each may step aside."""
        deployment = self.deployment
        parts = {
            LONG_BLOCKS: (context_drafts.own_bytes(deployment), False),
            HEAD_COPY: (cheap_heads.copy_bytes(deployment), cheap_heads.may_step_aside(deployment)),
            INT8_PREFILL: (
                int8_prefill.needed_bytes(deployment, self.assumed_bits),
                "GL7" not in deployment.plan.named,
            ),
        }
        return {name: part for name, part in parts.items() if part[0]}

    @cached_property
    def _keeping(self) -> Callable[[tuple[str, ...]], "Fit"]:
        return functools.cache(lambda names: replace(self, kept_parts=names))

    def _parts_with_room(self, case: int, max_model_len: int) -> tuple[str, ...]:
        if self.kept_parts is not None:
            return self.kept_parts
        kept: tuple[str, ...] = ()
        for name, (_, may_step_aside) in self._patch_parts.items():
            if not may_step_aside or self._keeping((*kept, name))._sees_room(case, max_model_len):
                kept += (name,)
        return kept

    def parts_stepping_aside(self, case: int, max_model_len: int) -> set[str]:
        return self._patch_parts.keys() - self._parts_with_room(case, max_model_len)

    def _sees_room(self, case: int, max_model_len: int) -> bool:
        """Returns whether a worker would keep these parts. It is more cautious than `boots`."""
        if not (self._fixed_cache_bytes or self._is_extensible):
            return self.boots(case, max_model_len)
        parts = self.resident(case, max_model_len)
        peak = scratch.forward_peak(self.deployment)
        used = sum(parts.values()) - parts[GRAPHS] + _reserves.for_steps(peak)
        if self._fixed_cache_bytes:
            return used + self._fixed_cache_bytes + _reserves.MOST_GRAPHS_BYTES <= self.card_bytes
        if self.counted_graphs:
            used += _reserves.for_graphs(self.deployment.max_num_seqs)
        needed = (self.layout.blocks_needed(max_model_len) + 1) * self.layout.block_bytes
        return used + needed <= self._extensible_limit(case, peak)

    def _extensible_limit(self, case: int, peak: float) -> float:
        """Returns the most that a server with an extensible cache takes, its CUDA context too."""
        margin = max(MARGIN_BYTES, MARGIN_FRACTION * peak)
        return min(self._budget_bytes + self.allowances.context[case], self.card_bytes - margin)

    def _loaded_weights(self, case: int) -> dict[str, float]:
        parts = {name: float(size) for name, size in self.counted_weights.items()}
        rounded = parts[weights.LAYERS] + parts.get(weights.DRAFTER, 0)
        uncounted = rounded * (self.allowances.weights_factor[case] - 1)
        parts[weights.LAYERS] += uncounted + self.allowances.weights_offset[case]
        if self.deployment.has_unknown_drafter:
            parts[weights.DRAFTER] = UNKNOWN_DRAFTER_BYTES[case]
        return parts

    def resident(self, case: int, max_model_len: int) -> dict[str, float]:
        """Returns each part that stays allocated, except the KV cache."""
        allowances = self.allowances
        parts = self._loaded_weights(case)
        for name in self._parts_with_room(case, max_model_len):
            parts[name], _ = self._patch_parts[name]
        return {
            CONTEXT: allowances.context[case],
            **parts,
            WORKSPACE: scratch.workspace_bytes(
                self.deployment, max_model_len, self.layout.block_tokens
            ),
            GRAPHS: self.counted_graphs * allowances.graphs_factor[case],
            BUFFERS: allowances.buffers[case] + buffers.workspace_bytes(self.deployment),
        }

    def blocks(self, case: int, max_model_len: int) -> int:
        """Returns the number of blocks in the KV cache."""
        cache_bytes: float | None = self._fixed_cache_bytes
        if cache_bytes is None:
            parts = self.resident(case, max_model_len)
            used = sum(parts.values())
            if self._is_extensible:
                cache_bytes = self._extensible_limit(case, self.sizing_peak) - used
                cache_bytes -= self.counted_headroom * self.allowances.headroom_factor[case]
            else:
                cache_bytes = self._budget_bytes - used + parts[CONTEXT] - self.sizing_peak
        return max(int(cache_bytes // self.layout.block_bytes), 0)

    def breakdown(self, case: int, max_model_len: int) -> dict[str, float]:
        """Returns every part of the GPU's memory. The parts add up to `card_bytes`."""
        parts = self.resident(case, max_model_len)
        parts[CACHE] = self.blocks(case, max_model_len) * self.layout.block_bytes
        return parts | {FREE: self.card_bytes - sum(parts.values())}

    def _spare_bytes(self, case: int, max_model_len: int) -> float:
        """Returns the memory that a step may allocate."""
        free = self.breakdown(case, max_model_len)[FREE]
        return free - OUTSIDE_TORCH_BYTES if self._is_extensible else free

    def loads(self, case: int) -> bool:
        """Returns whether the weights fit while the drafter is being loaded."""
        loaded = self.allowances.context[case] + sum(self._loaded_weights(case).values())
        return loaded + self._loading_bytes <= self.card_bytes

    def boots(self, case: int, max_model_len: int) -> bool:
        """Returns whether the server starts with this `max_model_len`."""
        budget_is_free = self._budget_bytes <= self.card_bytes - self.allowances.context[case]
        return (
            (self._is_extensible or budget_is_free)
            and self.loads(case)
            and self.layout.blocks_needed(max_model_len) < self.blocks(case, max_model_len)
            and self._spare_bytes(case, max_model_len) >= 0
        )

    def longest_boot(self, case: int) -> int:
        """Returns the longest `max_model_len` with which the server starts."""
        return self._longest_length(lambda length: self.boots(case, length))

    def longest_safe(self, case: int) -> int:
        """Returns the longest `max_model_len` at which no admitted prompt runs out of memory."""
        return self._longest_length(lambda length: self.longest_prompt(case, length) == length)

    def _longest_length(self, predicate: Callable[[int], bool]) -> int:
        lengths = range(1, self.deployment.full_context + 1)
        return bisect.bisect_left(lengths, True, key=lambda length: not predicate(length))

    def longest_prompt(self, case: int, max_model_len: int) -> int:
        """Returns the longest prompt that survives, with its output, or 0 if it does not boot."""
        if not self.boots(case, max_model_len):
            return 0
        spare = self._spare_bytes(case, max_model_len)
        step_tokens = self.deployment.max_num_batched_tokens
        peak = max(scratch.step_peaks(self.deployment).values())
        if peak > spare:
            return min(int(step_tokens * spare / peak), max_model_len)
        if bytes_per_token := scratch.bytes_per_cached_token(self.deployment):
            spare -= scratch.attention_peak(self.deployment) + self.allowances.fragments[case]
            return min(max(int(spare / bytes_per_token), step_tokens), max_model_len)
        return max_model_len


def fit_on_gpu(
    spec: ServerSpec,
    nominal_gb: float | None = None,
    bits: float | None = None,
    config: Mapping[str, Any] | None = None,
) -> Fit:
    """Returns the spec's fit on a GPU that is sold as `nominal_gb`.

    Without that size, the GPU is the one that the spec emulates, else this machine's, else one of
    24 GB. `bits` assumes a quantisation, and `config` replaces the model's own.
    """
    deployment = Deployment.from_spec(spec) if config is None else Deployment(spec, config)
    allowances = for_experts(Allowances()) if deployment.model.has_experts else Allowances()
    if bits:
        allowances = for_assumed_bits(allowances)
    if spec.card_gib and not nominal_gb:
        return Fit(deployment, spec.card_gib * GIB, for_emulated_gpu(allowances), bits)
    local_gpus = (
        [] if nominal_gb else gpus.list_visible({**os.environ, **spec.env})[: spec.gpu_count]
    )
    total_bytes = min((gpu.total_bytes for gpu in local_gpus), default=(nominal_gb or 24) * GIB)
    return Fit(deployment, total_bytes - DRIVER_BYTES, allowances, bits)


def interval_over_cases(quantity: Callable[[int], float]) -> Interval:
    """Returns the interval of a quantity over the three cases."""
    values = [quantity(case) for case in (LIGHT, LIKELY, HEAVY)]
    return Interval(low=min(values), likely=values[LIKELY], high=max(values))
