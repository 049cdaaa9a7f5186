"""Reaches GL7's layers from higher up in an uncompiled model, which saves time on the host.

Without these, the same products would come to `_products`, through vLLM's wrappers and custom op.
"""

from collections.abc import Callable

import torch

from genesis_kernels.int8.ops import WIDENED_OUTPUTS
from genesis_lab.catalogue.loaded_model import LoadedModel, is_instance
from genesis_lab.overlay import engagement
from genesis_lab.patches.layers.int8._layers import Layer
from genesis_lab.patches.layers.int8._products import Products
from genesis_lab.patches.layers.int8._settings import (
    FEED_FORWARD_LAYERS,
    LINEAR_LAYERS,
    PLAIN_METHODS,
)


def _plain_layer(products: Products, linear: torch.nn.Module) -> Layer | None:
    """Returns GL7's layer for this module, unless something lies between the two."""
    # A LoRA adapter wraps a module in one without weights of its own.
    addresses = (weight.data_ptr() for weight in linear.parameters(recurse=False))
    layer = next(filter(None, map(products.layers.get, addresses)), None)
    if layer is None or not is_instance(linear.quant_method, *PLAIN_METHODS):
        return None
    # Marlin pads a matrix of some sizes.
    sizes = linear.output_size_per_partition, linear.input_size_per_partition
    return layer if sizes == (layer.int8.num_outputs, layer.int8.num_inputs) else None


def _takes(layer: Layer, x: object) -> bool:
    if torch.compiler.is_compiling() or not isinstance(x, torch.Tensor):
        return False
    rows = x.shape[0]
    return rows >= layer.min_rows and x.ndim == 2 and layer.takes(rows)


def _skip_wrappers(products: Products, linear: torch.nn.Module) -> None:
    """Has a linear layer call GL7 itself."""
    layer = _plain_layer(products, linear)
    if layer is None:
        return
    method = linear.quant_method
    stock: Callable[..., torch.Tensor] = method.apply

    def apply(
        module: torch.nn.Module, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        if module is not linear or not _takes(layer, x):
            return stock(module, x, bias)
        engagement.count("GL7")
        return layer.int8.linear(x, layer.tiles(x.shape[0]), bias)

    method.apply = apply


def _fuse_activation(products: Products, feed_forward: torch.nn.Module) -> None:
    """Has the first product apply the activation, and so write half as much."""
    layer = _plain_layer(products, feed_forward.gate_up_proj)
    if layer is None or layer.int8.num_outputs // 2 % WIDENED_OUTPUTS:
        return
    # A shared expert has one.
    expert_gate = getattr(feed_forward, "expert_gate", None)
    layer.fuses_activation = True
    stock: Callable[..., torch.Tensor] = feed_forward.forward

    def forward(x: torch.Tensor) -> torch.Tensor:
        if not _takes(layer, x):
            return stock(x)
        engagement.count("GL7")
        activated = layer.int8.linear(x, layer.tiles(x.shape[0]), layer.bias, is_gated=True)
        out, _ = feed_forward.down_proj(activated)
        return out if expert_gate is None else expert_gate(x)[0].sigmoid() * out

    feed_forward.forward = forward


def add(products: Products, loaded: LoadedModel) -> None:
    for linear in loaded.layers(*LINEAR_LAYERS):
        _skip_wrappers(products, linear)
    for feed_forward in loaded.layers(*FEED_FORWARD_LAYERS):
        _fuse_activation(products, feed_forward)
