"""The options that make a newer GPU pick the kernels that an RTX 3090 does."""

import contextlib
from typing import Any

from genesis_lab.catalogue.features import DEFAULT_BACKEND_MARK
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError
from genesis_lab.server import models
from genesis_lab.server.spec import ServerSpec


def options(spec: ServerSpec) -> dict[str, Any]:
    """Returns the engine options. vLLM skips Marlin for a layer that is not quantised."""
    attention: dict[str, Any] = {"flash_attn_version": 2}
    marks: dict[str, Any] = {}
    # A container's model may lie in a mount of its own.
    with contextlib.suppress(InputError):
        is_gemma = ModelShape(models.config(spec.model)).has("global_head_dim")
        is_named = "attention_backend" in spec.engine or "backend" in (
            spec.engine.get("attention_config") or {}
        )
        if is_gemma and not is_named:
            # Without FlashAttention 4, vLLM gives all of its layers to Triton.
            attention["backend"] = "TRITON_ATTN"
            marks = {"additional_config": {DEFAULT_BACKEND_MARK: True}}
    return {
        "linear_backend": "marlin",
        "moe_backend": "marlin",
        "gdn_prefill_backend": "triton",
        "attention_config": attention,
        **marks,
    }
