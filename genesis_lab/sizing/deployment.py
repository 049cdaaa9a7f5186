"""A server's settings as the memory model needs them, with vLLM's defaults filled in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.plan import Plan
from genesis_lab.errors import InputError
from genesis_lab.server import models
from genesis_lab.server.options import read_integer
from genesis_lab.server.spec import ServerSpec


@dataclass(frozen=True)
class Deployment:
    """A server spec together with the configs of its model and its drafter."""

    spec: ServerSpec
    config: Mapping[str, Any]
    # The config of a drafter that is a checkpoint of its own.
    draft_config: Mapping[str, Any] | None = None

    @classmethod
    def from_spec(cls, spec: ServerSpec) -> "Deployment":
        """Reads the spec's configs. Raises an InputError for pipeline parallelism."""
        if spec.engine.get("pipeline_parallel_size", 1) > 1:
            raise InputError("pipeline parallelism is not modelled.")
        drafter = spec.drafter if spec.drafter != spec.model else None
        config = models.config(spec.model)
        draft_config = models.config(drafter) if drafter else None
        return cls(spec, config, draft_config)

    def int_option(self, name: str, default: int) -> int:
        return read_integer(self.spec.engine, name) or default

    @cached_property
    def model(self) -> ModelShape:
        return ModelShape(self.config, self.int_option("tensor_parallel_size", 1))

    @cached_property
    def drafter(self) -> ModelShape | None:
        return ModelShape(self.draft_config, self.model.ranks) if self.draft_config else None

    @cached_property
    def plan(self) -> Plan:
        """The spec works its plan out anew each time, and a search sizes hundreds of specs."""
        return self.spec.plan

    @cached_property
    def patches(self) -> dict[str, dict[str, Any]]:
        """Returns the settings of each enabled patch, by its id."""
        return self.plan.settings

    @property
    def drafts(self) -> int:
        """Returns the number of speculative tokens, which is 0 without speculation."""
        return read_integer(self.spec.speculation, "num_speculative_tokens") or 0

    @property
    def mtp_layers(self) -> int:
        """Counts the MTP layers in use that are part of the model's own checkpoint."""
        is_built_in = "mtp" in (self.spec.features.speculative_method or "") and not self.drafter
        key = "mtp_num_hidden_layers"
        return self.model.size(key) if is_built_in and self.model.has(key) else 0

    @property
    def has_unknown_drafter(self) -> bool:
        """Returns whether speculation needs a drafter whose config is not known."""
        return self.spec.features.has_drafter and not (self.drafter or self.mtp_layers)

    @property
    def has_draft_model(self) -> bool:
        """Returns whether the drafter is a whole model, with its own tables."""
        return self.spec.features.speculative_method == "draft_model"

    @property
    def weights_may_change(self) -> bool:
        engine = self.spec.engine
        return bool(engine.get("enable_sleep_mode") or engine.get("weight_transfer_config"))

    @property
    def has_vision(self) -> bool:
        limits = self.spec.engine.get("limit_mm_per_prompt")
        allows_no_media = (
            isinstance(limits, dict) and limits.get("image") == limits.get("video") == 0
        )
        text_only = allows_no_media or self.spec.engine.get("language_model_only")
        return isinstance(self.config.get("vision_config"), dict) and not text_only

    @property
    def dtype_bytes(self) -> int:
        """Returns an activation's size. vLLM serves a float32 checkpoint in 16 bits by default."""
        return 4 if self.spec.engine.get("dtype") in ("float32", "float") else 2

    @property
    def max_num_batched_tokens(self) -> int:
        """Returns the tokens per step. The default is vLLM's for a GPU under 70 GiB."""
        return self.int_option("max_num_batched_tokens", 2048)

    @property
    def max_num_seqs(self) -> int:
        return self.int_option("max_num_seqs", 256)

    @property
    def full_context(self) -> int:
        return self.model.size("max_position_embeddings")

    @property
    def max_model_len(self) -> int:
        return self.int_option("max_model_len", self.full_context)

    @property
    def prefix_caching(self) -> bool:
        return self.spec.engine.get("enable_prefix_caching") is not False

    @property
    def cache_type(self) -> str:
        """Returns the KV cache dtype. Under `auto`, a checkpoint can ask for FP8 itself."""
        requested = self.spec.features.kv_cache_dtype
        scheme = self.model.setting("quantization_config")
        checkpoint_uses_fp8 = isinstance(scheme, dict) and scheme.get("kv_cache_scheme")
        return "fp8" if requested == "auto" and checkpoint_uses_fp8 else requested
