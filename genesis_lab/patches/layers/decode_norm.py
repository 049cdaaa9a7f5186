"""GL12: without FlashInfer, the norms of Qwen3.6's decode step run in a faster kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement, loading
from genesis_lab.overlay.hooks import around_if_imported

if TYPE_CHECKING:
    import torch

# Not imported here: that would create a CUDA context in the API server.
MODEL_MODULE = "vllm.models.qwen3_5.nvidia.model"
NORM_LAYER = f"{MODEL_MODULE}:Qwen3_5RMSNorm"
NORM_NAME = "gemma_add_rms_norm"
# The largest step that `benchmarks/small_kernels.py` times.
MAX_ROWS = 64


def _norm(
    stock: Callable[..., torch.Tensor],
    x: torch.Tensor,
    residual: torch.Tensor | None,
    weight: torch.Tensor,
    eps: float,
) -> torch.Tensor:
    from genesis_kernels.norm.residual import add_rms_norm

    if residual is None or not 0 < len(x) <= MAX_ROWS:
        return stock(x, residual, weight, eps)
    engagement.count("GL12")
    return add_rms_norm(x, residual, weight, eps)


def patch_norm() -> None:
    """Wraps the model's Triton norm once, if the model has been imported."""
    from vllm import envs

    if not envs.VLLM_BATCH_INVARIANT:
        around_if_imported(MODEL_MODULE, NORM_NAME, _norm)


def install(_: Mapping[str, Any]) -> None:
    loading.after_loading(lambda model, vllm_config, model_config: patch_norm())


def inapplicable_reason(loaded: LoadedModel) -> str | None:
    from vllm import envs

    layers = loaded.layers(NORM_LAYER)
    if not layers:
        return "the model is not Qwen3.5 or 3.6 on an NVIDIA GPU"
    if all(layer.use_flashinfer for layer in layers):
        return "the norms run on FlashInfer"
    return "batch invariance is on" if envs.VLLM_BATCH_INVARIANT else None


GL12 = Patch(
    id="GL12",
    name="decode-norm",
    purpose=(
        "Where FlashInfer cannot run, as after a pip install without nvcc, Qwen3.6's norms fall "
        "back on a Triton kernel that is laid out for packing FP4. In a decode step this runs one "
        "that reads a row in wide loads."
    ),
    applies_when="Qwen3.5 or 3.6 runs on a GPU without FlashInfer",
    applies=lambda engine: engine.on_gpu and engine.has_gdn,
    why_inapplicable=inapplicable_reason,
    install=install,
    counts="norms of a decode step",
    depends_on=(loading.LOAD_MODEL,),
    check_depends_on=(NORM_LAYER, f"vllm.models.qwen3_5.nvidia.ops.fused_norm_quant:{NORM_NAME}"),
    credit="genesis-lab",
    preset="recommended",
)

PATCHES = (GL12,)
