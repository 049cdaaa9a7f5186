"""Predicts where a card's memory goes, what boots, and the longest prompt that survives."""

import bisect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from genesis_lab.server import gpus
from genesis_lab.server.command import GIB
from genesis_lab.server.options import whole_number
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import cache, scratch, weights
from genesis_lab.sizing.allowances import Allowances, Span, on_an_emulated_card, with_assumed_bits
from genesis_lab.sizing.deployment import Deployment

LIGHT, LIKELY, HEAVY = range(3)
# An extensible cache leaves this free, and keeps torch out of half of it.
MARGIN_BYTES, MARGIN_SHARE, OUTSIDE_TORCH_BYTES = GIB, 0.75, GIB // 2
# CUDA sees 23.56 GiB of an RTX 3090's 24, and 79.18 of an H100's 79.65.
DRIVER_BYTES = 0.44 * GIB
PIECEWISE_SHARE = 0.74
UNKNOWN_DRAFTER = Span(0.1, 0.6, 2.5).times(GIB)
WORKSPACE, GRAPHS, BUFFERS = "attention workspace", "CUDA graphs", "buffers"
CONTEXT, CACHE, FREE = "CUDA context", "cache", "left for a step"


@dataclass(frozen=True)
class Fit:
    """`case` is LIGHT, LIKELY or HEAVY: every allowance at that end at once."""

    deployment: Deployment
    card_bytes: float
    allowances: Allowances = field(default_factory=Allowances)
    assumed_bits: float | None = None
    block_tokens: int = cache.BLOCK_TOKENS

    @cached_property
    def layout(self) -> cache.Layout:
        return cache.layout(self.deployment, self.block_tokens)

    @cached_property
    def counted_weights(self) -> dict[str, float]:
        return weights.by_part(self.deployment, self.assumed_bits)

    @cached_property
    def sizing_peak(self) -> float:
        return scratch.at_sizing(self.deployment)

    @property
    def counted_graphs(self) -> float:
        """A line through logged sizes: 0.27 GiB for one sequence, and 0.75 for 256."""
        engine = self.deployment.spec.engine
        mode = str(engine.get("compilation_config", {}).get("cudagraph_mode", "")).upper()
        if engine.get("enforce_eager") or mode == "NONE":
            return 0
        share = PIECEWISE_SHARE if mode == "PIECEWISE" or "P65" in self.deployment.patches else 1
        return share * GIB * (0.27 + 0.48 * min(self.deployment.sequences - 1, 255) / 255)

    @property
    def _by_hand(self) -> int | None:
        engine = self.deployment.spec.engine
        blocks = whole_number(engine, "num_gpu_blocks_override")
        size = whole_number(engine, "kv_cache_memory_bytes")
        return blocks * self.layout.block_bytes if blocks else size

    @property
    def _is_extensible(self) -> bool:
        wanted = self.deployment.spec.engine.get("enable_extensible_kv_cache") is not False
        return wanted and not self._by_hand

    @property
    def _budget(self) -> float:
        default = 1.0 if self._is_extensible else 0.92
        share = self.deployment.spec.engine.get("gpu_memory_utilization", default)
        return float(share * self.card_bytes)

    def resident(self, case: int, max_model_len: int) -> dict[str, float]:
        """All that stays allocated, but for the cache."""
        allowed = self.allowances
        parts = {name: float(size) for name, size in self.counted_weights.items()}
        uncounted = parts[weights.LAYERS] * (allowed.weights_factor[case] - 1)
        parts[weights.LAYERS] += uncounted + allowed.weights_offset[case]
        if self.deployment.has_unknown_drafter:
            parts[weights.DRAFTER] = UNKNOWN_DRAFTER[case]
        return {
            CONTEXT: allowed.context[case],
            **parts,
            WORKSPACE: scratch.workspace(self.deployment, max_model_len, self.layout.block_tokens),
            GRAPHS: self.counted_graphs * allowed.graphs_factor[case],
            BUFFERS: allowed.buffers[case],
        }

    def blocks(self, case: int, max_model_len: int) -> int:
        size: float | None = self._by_hand
        if size is None:
            parts = self.resident(case, max_model_len)
            used = sum(parts.values())
            size = self._budget - used + parts[CONTEXT]
            if self._is_extensible:
                margin = max(MARGIN_BYTES, MARGIN_SHARE * self.sizing_peak)
                size = min(size, self.card_bytes - used - margin)
                size -= self.sizing_peak * self.allowances.kept_factor[case]
            else:
                size -= self.sizing_peak
        return max(int(size // self.layout.block_bytes), 0)

    def breakdown(self, case: int, max_model_len: int) -> dict[str, float]:
        """It adds up to the card."""
        parts = self.resident(case, max_model_len)
        parts[CACHE] = self.blocks(case, max_model_len) * self.layout.block_bytes
        return parts | {FREE: self.card_bytes - sum(parts.values())}

    def _spare(self, case: int, max_model_len: int) -> float:
        free = self.breakdown(case, max_model_len)[FREE]
        return free - OUTSIDE_TORCH_BYTES * self._is_extensible

    def boots(self, case: int, max_model_len: int) -> bool:
        is_free = self._budget <= self.card_bytes - self.allowances.context[case]
        return (
            (self._is_extensible or is_free)
            and self.layout.blocks_needed(max_model_len) < self.blocks(case, max_model_len)
            and self._spare(case, max_model_len) >= 0
        )

    def longest_boot(self, case: int) -> int:
        return self._longest(lambda length: self.boots(case, length))

    def longest_safe(self, case: int) -> int:
        """The longest `max_model_len` at which no prompt that it lets in is fatal."""
        return self._longest(lambda length: self.longest_prompt(case, length) == length)

    def _longest(self, holds: Callable[[int], bool]) -> int:
        lengths = range(1, self.deployment.full_context + 1)
        return bisect.bisect_left(lengths, True, key=lambda length: not holds(length))

    def longest_prompt(self, case: int, max_model_len: int) -> int:
        """With its answer. Zero if the server does not boot."""
        if not self.boots(case, max_model_len):
            return 0
        spare, step = self._spare(case, max_model_len), self.deployment.step
        if (peak := max(scratch.of_a_step(self.deployment).values())) > spare:
            return min(int(step * spare / peak), max_model_len)
        if per_token := scratch.growth(self.deployment):
            spare -= scratch.in_attention(self.deployment) + self.allowances.fragments[case]
            return min(max(int(spare / per_token), step), max_model_len)
        return max_model_len


def fit_on_gpu(
    spec: ServerSpec,
    nominal_gb: float | None = None,
    bits: float | None = None,
    config: Mapping[str, Any] | None = None,
) -> Fit:
    """One that is sold as that size; or else the emulated one, this machine's, or a 24 GB one."""
    allowances = with_assumed_bits(Allowances()) if bits else Allowances()
    deployment = Deployment.of(spec) if config is None else Deployment(spec, config)
    if spec.card_gib and not nominal_gb:
        return Fit(deployment, spec.card_gib * GIB, on_an_emulated_card(allowances), bits)
    here = [] if nominal_gb else gpus.visible({**os.environ, **spec.env})[: spec.gpu_count]
    size = min((gpu.total_bytes for gpu in here), default=(nominal_gb or 24) * GIB)
    return Fit(deployment, size - DRIVER_BYTES, allowances, bits)


def span(quantity: Callable[[int], float]) -> Span:
    light, likely, heavy = map(quantity, (LIGHT, LIKELY, HEAVY))
    return Span(min(light, likely, heavy), likely, max(light, likely, heavy))
