"""P81: launch settings for vLLM's block-FP8 matmul that suit a small batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel, type_names
from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around_launch
from genesis_lab.patches.layers import _tiles

if TYPE_CHECKING:
    import torch

FP8_UTILS = "vllm.model_executor.layers.quantization.utils.fp8_utils"
TRITON_KERNEL = "vllm.model_executor.kernels.linear.scaled_mm.triton:TritonFp8BlockScaledMMKernel"


def untuned_settings(rows: int) -> dict[str, int]:
    """Returns the settings to use without a table. vllm#40925 measured them on a GB10."""
    return {"tile_rows": 16, "stages": 3} if rows <= 8 else {}


def install(_: Mapping[str, Any]) -> None:
    from vllm import envs
    from vllm.model_executor.layers.quantization.utils import fp8_utils

    if envs.VLLM_BATCH_INVARIANT:
        return  # A launch that depends on the batch size would not be batch invariant.

    @around_launch(fp8_utils, "_w8a8_triton_block_scaled_mm")
    def launch(
        stock: Callable[..., Any],
        activations: torch.Tensor,
        weight: torch.Tensor,
        out: torch.Tensor,
        activation_scales: torch.Tensor,
        weight_scales: torch.Tensor,
        rows: int,
        outputs: int,
        inputs: int,
        block_n: int,
        block_k: int,
        *strides: int,
        **config: Any,
    ) -> Any:
        vllm_tuned_configs = fp8_utils.get_w8a8_block_fp8_configs(outputs, inputs, block_n, block_k)
        settings: dict[str, Any] = {} if vllm_tuned_configs else untuned_settings(rows)
        if block_n == block_k == 128:
            settings |= tuned.settings("fp8-matmul", outputs=outputs, inputs=inputs, rows=rows)
        if settings:
            engagement.count("P81")
        return stock(
            activations,
            weight,
            out,
            activation_scales,
            weight_scales,
            rows,
            outputs,
            inputs,
            block_n,
            block_k,
            *strides,
            **config | _tiles.to_vllm_config(settings),
        )


def inapplicable_reason(loaded: LoadedModel) -> str | None:
    """Returns why P81 would change no launch, or None if it would."""
    from vllm import envs

    if not loaded.linear_kernels:
        return "no linear layer has a quantised kernel"
    if not loaded.kernels(TRITON_KERNEL):
        kernel_names = type_names(loaded.linear_kernels)
        return f"the quantised layers run on {kernel_names}, not Triton's block-FP8 kernel"
    return "VLLM_BATCH_INVARIANT is on" if envs.VLLM_BATCH_INVARIANT else None


PATCHES = (
    Patch(
        id="P81",
        name="fp8-block-gemm-small-batch",
        flag="GENESIS_ENABLE_P81_FP8_BLOCK_SCALED_M_LE_8",
        purpose=(
            "Where vLLM has no tuned file, its Triton block-FP8 product uses a tile of 64 rows "
            "even for one token. This takes the launch from the tuning table of `fp8-matmul`, or "
            "else uses 16 rows and 3 stages for up to 8 tokens."
        ),
        applies_when="FP8 weights run on --linear-backend triton",
        applies=lambda engine: engine.quantization == "fp8",
        why_inapplicable=inapplicable_reason,
        install=install,
        counts="matrix products with our launch",
        depends_on=(
            f"{FP8_UTILS}:_w8a8_triton_block_scaled_mm",
            f"{FP8_UTILS}:w8a8_triton_block_scaled_mm",
            f"{FP8_UTILS}:get_w8a8_block_fp8_configs",
        ),
        check_depends_on=(TRITON_KERNEL,),
        credit="Genesis; vllm#40925",
    ),
)
