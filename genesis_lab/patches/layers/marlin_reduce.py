"""P23: choose the precision in which Marlin adds up its partial products."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, optional, switch
from genesis_lab.catalogue.loaded_model import LoadedModel, type_names
from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around

FP32_REDUCE_VARIABLE = "VLLM_MARLIN_FP32_REDUCE"
_LINEAR = "vllm.model_executor.kernels.linear"
INTEGER_KERNEL = f"{_LINEAR}.mixed_precision.marlin:MarlinLinearKernel"
DENSE_KERNELS = (
    INTEGER_KERNEL,
    f"{_LINEAR}.scaled_mm.marlin:MarlinFP8ScaledMMLinearKernel",
    f"{_LINEAR}.mxfp4.marlin:MarlinMxFp4LinearKernel",
    f"{_LINEAR}.mxfp8.marlin:MarlinMxfp8LinearKernel",
    f"{_LINEAR}.nvfp4.marlin:MarlinNvFp4LinearKernel",
)
EXPERTS_KERNEL = "vllm.model_executor.layers.fused_moe.experts.marlin_moe:MarlinExpertsBase"


def install(tunables: Mapping[str, Any]) -> None:
    import torch
    from vllm import _custom_ops
    from vllm.scalar_type import scalar_types

    int4_type_ids = {scalar_types.uint4.id, scalar_types.uint4b8.id}
    forced_fp32_reduce = tunables[FP32_REDUCE_VARIABLE]
    if forced_fp32_reduce is not None:
        tuned.overrides["marlin"] = {"fp32_reduce": forced_fp32_reduce}

    # The C++ op, below the custom op that torch.compile keeps whole: the choice is made at run
    # time, and it is sure to reach the launch.
    def dense_gemm(
        stock: Callable[..., torch.Tensor],
        activations: torch.Tensor,
        out: torch.Tensor | None,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        scales: torch.Tensor,
        global_scale: torch.Tensor | None,
        zero_points: torch.Tensor | None,
        workspace: torch.Tensor,
        weight_type_id: int,
        rows: int,
        outputs: int,
        inputs: int,
        use_atomic_add: bool,
        use_fp32_reduce: bool,
        is_zp_float: bool,
    ) -> torch.Tensor:
        weight_format = "int4" if weight_type_id in int4_type_ids else "other"
        settings = tuned.settings(
            "marlin", format=weight_format, outputs=outputs, inputs=inputs, rows=rows
        )
        if settings:
            use_fp32_reduce = bool(settings["fp32_reduce"])
            engagement.count("P23")
        return stock(
            activations,
            out,
            weight,
            bias,
            scales,
            global_scale,
            zero_points,
            workspace,
            weight_type_id,
            rows,
            outputs,
            inputs,
            use_atomic_add,
            use_fp32_reduce,
            is_zp_float,
        )

    if hasattr(torch.ops._C, "marlin_gemm"):
        around(torch.ops._C, "marlin_gemm")(dense_gemm)
    if forced_fp32_reduce is not None:

        @around(_custom_ops, "moe_wna16_marlin_gemm")
        def moe_gemm(stock: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
            engagement.count("P23")
            return stock(*args, **kwargs | {"use_fp32_reduce": forced_fp32_reduce})


def inapplicable_reason(loaded: LoadedModel) -> str | None:
    """Returns why P23 would choose no reduction, or None if it would."""
    if not loaded.kernels(*DENSE_KERNELS, EXPERTS_KERNEL):
        kernel_names = type_names([*loaded.linear_kernels, *loaded.expert_kernels])
        return (
            f"the layers run on {kernel_names}, not Marlin"
            if kernel_names
            else "no layer runs on Marlin"
        )
    if tuned.overrides.get("marlin"):
        return None
    if not loaded.kernels(*DENSE_KERNELS):
        return f"only experts run on Marlin, and they need {FP32_REDUCE_VARIABLE}"
    if not tuned.has_entries("marlin"):
        return f"{FP32_REDUCE_VARIABLE} is not set, and no tuning table has `marlin` for this card"
    return None


PATCHES = (
    Patch(
        id="P23",
        name="marlin-reduce-precision",
        flag="GENESIS_ENABLE_P23",
        purpose=(
            "Marlin always adds its partial products in float32. This lets it add them in the "
            "activations' 16 bits, which moves fewer bytes and rounds more: everywhere by the "
            "variable, or layer by layer from the tuning table of `marlin`."
        ),
        applies_when="quantised weights run on Marlin",
        applies=lambda engine: engine.quantization is not None,
        why_inapplicable=inapplicable_reason,
        install=install,
        counts="Marlin products whose reduction we chose",
        depends_on=(
            "vllm.model_executor.layers.quantization.utils.marlin_utils:_marlin_gemm",
            "vllm._custom_ops:moe_wna16_marlin_gemm",
        ),
        check_depends_on=(*DENSE_KERNELS, EXPERTS_KERNEL),
        credit="Genesis",
        exact=False,
        tunables=(
            Tunable(
                FP32_REDUCE_VARIABLE,
                "",
                "0 adds in 16 bits, 1 in 32",
                optional(switch),
                enables=True,
            ),
        ),
    ),
)
