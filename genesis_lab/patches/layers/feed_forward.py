"""PN12 and PN25: a feed-forward layer's activation overwrites its input."""

from __future__ import annotations

import functools
import importlib
from dataclasses import replace
from typing import TYPE_CHECKING

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.catalogue.traffic import always_reached, needs_long_step
from genesis_lab.overlay import loading, warm_up
from genesis_lab.patches.layers._swiglu_limits import MIN_EAGER_ROWS, MIN_WIDTH

if TYPE_CHECKING:
    import torch
    from vllm.config import ModelConfig, VllmConfig

FUSION_MODULE = "vllm.model_executor.layers.fusion.fused_act_quant"


def _is_plain_feed_forward(layer: torch.nn.Module) -> bool:
    """Returns whether it is a wide SwiGLU layer that never reads `gate_up` after the activation."""
    from vllm.model_executor.layers.activation import SiluAndMul

    return (
        type(getattr(layer, "act_fn", None)) is SiluAndMul
        and hasattr(layer, "gate_up_proj")
        and getattr(getattr(layer, "down_proj", None), "input_size_per_partition", 0) >= MIN_WIDTH
    )


def patch_activations(
    model: torch.nn.Module, vllm_config: VllmConfig, model_config: ModelConfig
) -> None:
    """Sends the activation of each suitable feed-forward layer through `_swiglu_op.forward`."""
    from genesis_lab.patches.layers import _swiglu_op

    decodes_in_graphs = bool(vllm_config.compilation_config.cudagraph_mode)
    for layer in filter(_is_plain_feed_forward, model.modules()):
        _swiglu_op.widths.add(layer.down_proj.input_size_per_partition)
        # The module keeps its type, by which vLLM fuses it with a quantisation where it can.
        stock_forward = layer.act_fn._forward_method
        if getattr(stock_forward, "func", None) is not _swiglu_op.forward:
            layer.act_fn._forward_method = functools.partial(
                _swiglu_op.forward, stock_forward, decodes_in_graphs=decodes_in_graphs
            )


def _enable(patch_id: str) -> None:
    from genesis_lab.patches.layers import _swiglu_op

    _swiglu_op.enabled_patch_ids.add(patch_id)
    loading.after_loading(patch_activations)
    warm_up.register(_swiglu_op.warm_up)


def _is_fused_with_quantisation(layer: torch.nn.Module) -> bool:
    """Returns whether vLLM activates and quantises in one kernel, and so never calls `act_fn`."""
    if "maybe_fused_act_quant" not in type(layer).forward.__code__.co_names:
        return False
    fusion = importlib.import_module(FUSION_MODULE)
    fusion_key = type(layer.act_fn), fusion.get_input_quant_key(layer.down_proj)
    return fusion_key in fusion._FUSED_ACT_QUANT


def _compiled_modules(loaded: LoadedModel) -> set[torch.nn.Module]:
    """Returns the modules that run under torch.compile.

    The config's mode does not tell: some models, such as Qwen3.6, are never compiled.
    """
    from vllm.config import CompilationMode

    if loaded.vllm_config.compilation_config.mode == CompilationMode.STOCK_TORCH_COMPILE:
        return set(loaded.modules)
    compiled_roots = (
        module for module in loaded.modules if not getattr(module, "do_not_compile", True)
    )
    return {module for root in compiled_roots for module in root.modules()}


def inapplicable_reason(loaded: LoadedModel, needs_compiled: bool) -> str | None:
    """Returns why no layer would run the activation in place, or None if one would."""
    layers = [module for module in loaded.modules if _is_plain_feed_forward(module)]
    if not layers:
        return f"it has no SwiGLU layer of vLLM's own, {MIN_WIDTH} wide or more, on this worker"
    layers = [layer for layer in layers if not _is_fused_with_quantisation(layer)]
    if not layers:
        return "vLLM fuses the activation with the next layer's quantisation"
    compiled = _compiled_modules(loaded)
    if any((layer in compiled) == needs_compiled for layer in layers):
        return None
    if needs_compiled:
        return "the model is not compiled, which is PN12's case"
    return "the model is compiled, which is PN25's case"


PN12 = Patch(
    id="PN12",
    name="ffn-activation-pool",
    flag="GENESIS_ENABLE_PN12_FFN_INTERMEDIATE_POOL",
    purpose=(
        "Each feed-forward layer allocates its activation beside the projection that it is made "
        "from, at the peak of a step. This writes it over that projection, so unlike a pool it "
        "holds no memory between steps. In a decode step it also spreads a row over all of the "
        "GPU, where vLLM's kernel gives it to one multiprocessor."
    ),
    applies_when=(
        "the model is not compiled and has SwiGLU layers, and a step has 512 tokens or more, or "
        "64 or fewer under CUDA graphs"
    ),
    applies=lambda engine: not engine.compiled and not engine.has_experts,
    why_inapplicable=functools.partial(inapplicable_reason, needs_compiled=False),
    why_unreached=functools.partial(needs_long_step, tokens=MIN_EAGER_ROWS),
    install=lambda _: _enable("PN12"),
    counts="activations written in place",
    depends_on=(
        loading.LOAD_MODEL,
        warm_up.INITIALIZE_CACHE,
        "vllm.model_executor.layers.activation:SiluAndMul",
    ),
    check_depends_on=(
        f"{FUSION_MODULE}:maybe_fused_act_quant",
        "vllm.compilation.decorators:_support_torch_compile",
    ),
    credit="Genesis; vllm#34207",
    preset="recommended",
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
    why_inapplicable=functools.partial(inapplicable_reason, needs_compiled=True),
    why_unreached=always_reached,
    install=lambda _: _enable("PN25"),
    credit="Genesis",
    preset=None,
)

PATCHES = (PN12, PN25)
