"""A server's settings as the memory model needs them, with vLLM's defaults filled in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError
from genesis_lab.server import models
from genesis_lab.server.options import whole_number
from genesis_lab.server.spec import LOOKUP_METHODS, ServerSpec


@dataclass(frozen=True)
class Deployment:
    spec: ServerSpec
    config: Mapping[str, Any]
    # The config of a drafter that is a checkpoint of its own.
    draft_config: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, spec: ServerSpec) -> "Deployment":
        if spec.engine.get("pipeline_parallel_size", 1) > 1:
            raise InputError("pipeline parallelism is not modelled.")
        drafter = spec.drafter if spec.drafter != spec.model else None
        return cls(spec, models.config(spec.model), models.config(drafter) if drafter else None)

    def option(self, name: str, default: int) -> int:
        return whole_number(self.spec.engine, name) or default

    @cached_property
    def model(self) -> ModelShape:
        return ModelShape(self.config, self.option("tensor_parallel_size", 1))

    @cached_property
    def drafter(self) -> ModelShape | None:
        return ModelShape(self.draft_config, self.model.ranks) if self.draft_config else None

    @cached_property
    def patches(self) -> dict[str, dict[str, Any]]:
        return self.spec.plan.settings

    @property
    def drafts(self) -> int:
        return whole_number(self.spec.speculation, "num_speculative_tokens") or 0

    @property
    def mtp_layers(self) -> int:
        """Of a drafter that is part of the model's own checkpoint."""
        is_own = "mtp" in (self.spec.features.speculative_method or "") and not self.drafter
        key = "mtp_num_hidden_layers"
        return self.model.size(key) if is_own and self.model.has(key) else 0

    @property
    def has_unknown_drafter(self) -> bool:
        method = self.spec.features.speculative_method
        return method not in (None, *LOOKUP_METHODS) and not (self.drafter or self.mtp_layers)

    @property
    def has_vision(self) -> bool:
        limits = self.spec.engine.get("limit_mm_per_prompt")
        banned = isinstance(limits, dict) and limits.get("image") == limits.get("video") == 0
        text_only = banned or self.spec.engine.get("language_model_only")
        return isinstance(self.config.get("vision_config"), dict) and not text_only

    @property
    def number_bytes(self) -> int:
        """Of one activation. vLLM serves a float32 checkpoint in 16 bits unless it is told."""
        return 4 if self.spec.engine.get("dtype") in ("float32", "float") else 2

    @property
    def step(self) -> int:
        """vLLM's default is that of a card under 70 GiB."""
        return self.option("max_num_batched_tokens", 2048)

    @property
    def sequences(self) -> int:
        return self.option("max_num_seqs", 256)

    @property
    def full_context(self) -> int:
        return self.model.size("max_position_embeddings")

    @property
    def max_model_len(self) -> int:
        return self.option("max_model_len", self.full_context)

    @property
    def prefix_caching(self) -> bool:
        return self.spec.engine.get("enable_prefix_caching") is not False

    @property
    def cache_type(self) -> str:
        """A checkpoint can ask for FP8 itself."""
        asked, scheme = self.spec.features.kv_cache_dtype, self.model.setting("quantization_config")
        wants_fp8 = isinstance(scheme, dict) and scheme.get("kv_cache_scheme")
        return "fp8" if asked == "auto" and wants_fp8 else asked
