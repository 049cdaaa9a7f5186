"""P23: choose the precision in which Marlin adds up its partial products."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, optional, switch
from genesis_lab.overlay import engagement, tuned
from genesis_lab.overlay.hooks import around

VARIABLE = "VLLM_MARLIN_FP32_REDUCE"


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
        install=install,
        counts="Marlin products whose reduction we chose",
        depends_on=(
            "vllm.model_executor.layers.quantization.utils.marlin_utils:_marlin_gemm",
            "vllm._custom_ops:moe_wna16_marlin_gemm",
        ),
        credit="Genesis",
        exact=False,
        tunables=(
            Tunable(VARIABLE, "", "0 adds in 16 bits, 1 in 32", optional(switch), enables=True),
        ),
    ),
)
