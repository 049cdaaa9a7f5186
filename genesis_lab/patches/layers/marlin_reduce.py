"""P23: choose the precision in which Marlin adds up its partial products."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, optional, switch
from genesis_lab.catalogue.loaded_model import LoadedModel, type_names
from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around

VARIABLE = "VLLM_MARLIN_FP32_REDUCE"
_LINEAR = "vllm.model_executor.kernels.linear"
DENSE_KERNELS = (
    f"{_LINEAR}.mixed_precision.marlin:MarlinLinearKernel",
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

    int4 = {scalar_types.uint4.id, scalar_types.uint4b8.id}
    forced = tunables[VARIABLE]
    if forced is not None:
        tuned.overrides["marlin"] = {"fp32_reduce": forced}

    # The C++ op, below the custom op that torch.compile keeps whole: the choice is made at run
    # time, and it is sure to reach the launch.
    def dense(stock: Callable[..., Any], *args: Any) -> Any:
        *tensors, weight_type, rows, outputs, inputs, atomic_add, fp32_reduce, float_zeros = args
        kind = "int4" if weight_type in int4 else "other"
        settings = tuned.settings("marlin", format=kind, outputs=outputs, inputs=inputs, rows=rows)
        if settings:
            fp32_reduce = settings["fp32_reduce"]
            engagement.count("P23")
        sizes = rows, outputs, inputs
        return stock(*tensors, weight_type, *sizes, atomic_add, fp32_reduce, float_zeros)

    if hasattr(torch.ops._C, "marlin_gemm"):
        around(torch.ops._C, "marlin_gemm")(dense)
    if forced is not None:

        @around(_custom_ops, "moe_wna16_marlin_gemm")
        def experts(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            engagement.count("P23")
            return stock(*args, **kwargs | {"use_fp32_reduce": forced})


def why_inapplicable(loaded: LoadedModel) -> str | None:
    if not loaded.kernels(*DENSE_KERNELS, EXPERTS_KERNEL):
        running = type_names([*loaded.linear_kernels, *loaded.expert_kernels])
        return f"the layers run on {running}, not Marlin" if running else "no layer runs on Marlin"
    if tuned.overrides.get("marlin"):
        return None
    if not loaded.kernels(*DENSE_KERNELS):
        return f"only experts run on Marlin, and they need {VARIABLE}"
    if not tuned.has_entries("marlin"):
        return f"{VARIABLE} is not set, and no tuning table has `marlin` for this card"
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
        why_inapplicable=why_inapplicable,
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
            Tunable(VARIABLE, "", "0 adds in 16 bits, 1 in 32", optional(switch), enables=True),
        ),
    ),
)
