"""PN12 and PN25: a feed-forward layer's activation overwrites its input."""

import functools
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import loading

# A narrower layer, such as a shared expert, gives the kernel too few programs and saves little.
MIN_WIDTH = 1024


def _is_plain_feed_forward(layer: Any) -> bool:
    """One whose `gate_up` nothing reads after the activation."""
    from vllm.model_executor.layers.activation import SiluAndMul

    return (
        type(getattr(layer, "act_fn", None)) is SiluAndMul
        and hasattr(layer, "gate_up_proj")
        and getattr(getattr(layer, "down_proj", None), "input_size_per_partition", 0) >= MIN_WIDTH
    )


def route(model: Any, *_: Any) -> None:
    from genesis_lab.patches import _swiglu_op

    for layer in filter(_is_plain_feed_forward, model.modules()):
        # The module keeps its type, by which vLLM fuses it with a quantisation where it can.
        stock = layer.act_fn._forward_method
        if getattr(stock, "func", None) is not _swiglu_op.forward:
            layer.act_fn._forward_method = functools.partial(_swiglu_op.forward, stock)


def _enable(patch_id: str) -> None:
    from genesis_lab.patches import _swiglu_op

    _swiglu_op.enabled.add(patch_id)
    loading.after_loading(route)


PN12 = Patch(
    id="PN12",
    name="ffn-activation-pool",
    flag="GENESIS_ENABLE_PN12_FFN_INTERMEDIATE_POOL",
    purpose=(
        "Each feed-forward layer allocates its activation beside the projection that it is made "
        "from, at the peak of a step. This writes it over that projection, so unlike a pool it "
        "holds no memory between steps."
    ),
    applies_when="the model is not compiled, has SwiGLU layers, and a step has 512 tokens or more",
    applies=lambda engine: not engine.compiled and not engine.has_experts,
    install=lambda _: _enable("PN12"),
    counts="activations written in place",
    depends_on=(loading.LOAD_MODEL, "vllm.model_executor.layers.activation:SiluAndMul"),
    credit="Genesis; vllm#34207",
    recommended=True,
)

PN25 = replace(
    PN12,
    id="PN25",
    name="ffn-activation-pool-compiled",
    flag="GENESIS_ENABLE_PN25_SILU_INDUCTOR_SAFE",
    purpose=(
        "The same as PN12 for a compiled model, as a custom op that Inductor leaves alone. It "
        "runs in steps of every size."
    ),
    applies_when="the model is compiled and has SwiGLU layers",
    applies=lambda engine: engine.compiled and not engine.has_experts,
    install=lambda _: _enable("PN25"),
    credit="Genesis",
    recommended=False,
)

PATCHES = (PN12, PN25)
