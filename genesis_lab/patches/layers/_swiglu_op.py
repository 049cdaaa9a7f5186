"""The in-place activation as a module. Importing this registers its op, which a trace cannot do."""

from typing import Any

import torch

from genesis_kernels.swiglu import in_place
from genesis_lab.overlay import engagement
from genesis_lab.patches.layers.feed_forward import MIN_EAGER_ROWS

enabled: set[str] = set()
# Of the layers that were routed here. The kernel is compiled for each.
widths: set[int] = set()


@torch.library.custom_op("genesis_lab::fold_swiglu", mutates_args=("gate_up",))
def _fold(gate_up: torch.Tensor) -> None:
    in_place.silu_and_mul_(gate_up)
    engagement.count("PN25")


def forward(stock: Any, gate_up: torch.Tensor) -> Any:
    if not gate_up.is_contiguous():
        return stock(gate_up)
    if torch.compiler.is_compiling():
        # No test of the rows here: vLLM traces once, for steps of every size.
        if "PN25" not in enabled:
            return stock(gate_up)
        torch.ops.genesis_lab.fold_swiglu(gate_up)
    elif "PN12" in enabled and gate_up.shape[:-1].numel() >= MIN_EAGER_ROWS:
        in_place.silu_and_mul_(gate_up)
        engagement.count("PN12")
    else:
        return stock(gate_up)
    return in_place.result(gate_up)


def warm_up(vllm_config: Any) -> None:
    dtype, device = vllm_config.model_config.dtype, vllm_config.device_config.device
    for width in widths:
        in_place.silu_and_mul_(torch.zeros(1, 2 * width, dtype=dtype, device=device))
