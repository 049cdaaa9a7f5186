"""GL9: in a decode step, a 16-bit layer with few outputs runs in a kernel that suits it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement, loading

if TYPE_CHECKING:
    import torch
    from vllm.config import ModelConfig, VllmConfig

# `benchmarks/small_kernels.py` times up to these. With more work, tensor cores catch up.
MAX_OUTPUTS = 256
MAX_ROWS = 32
MAX_MULTIPLIES = 2**23


def _gemm(
    stock: Callable[..., torch.Tensor],
    layer: torch.nn.Module,
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    import torch

    # vLLM traces once, for steps of every size.
    if torch.compiler.is_compiling() or bias is not None or x.dim() != 2:
        return stock(layer, x, weight, bias)
    is_small = 0 < len(x) <= MAX_ROWS and len(x) * weight.numel() <= MAX_MULTIPLIES
    if not (is_small and x.is_contiguous() and x.dtype == weight.dtype):
        return stock(layer, x, weight, bias)
    from genesis_kernels.narrow import product

    engagement.count("GL9")
    return product.linear(x, weight)


def _is_narrow(layer: torch.nn.Module) -> bool:
    """Returns whether it is a plain 16-bit matrix with few outputs, which vLLM gives to cuBLAS."""
    import torch
    from vllm.model_executor.layers.utils import cuda_unquantized_gemm

    method = getattr(layer, "quant_method", None)
    return (
        getattr(method, "_gemm_impl", None) is cuda_unquantized_gemm
        and not getattr(layer, "use_skinny_gemm", False)
        and getattr(layer, "bias", None) is None
        and layer.weight.dtype in (torch.float16, torch.bfloat16)
        and layer.weight.is_contiguous()
        and len(layer.weight) <= MAX_OUTPUTS
    )


def _why_not_used(vllm_config: VllmConfig) -> str | None:
    from vllm import envs

    if envs.VLLM_BATCH_INVARIANT:
        return "batch invariance is on"
    if not vllm_config.compilation_config.cudagraph_mode:
        return "without CUDA graphs, launching its kernel costs more than it saves"
    return None


def patch_layers(model: torch.nn.Module, vllm_config: VllmConfig, _: ModelConfig) -> None:
    if _why_not_used(vllm_config):
        return
    for layer in filter(_is_narrow, model.modules()):
        method = layer.quant_method
        method._gemm_impl = functools.partial(_gemm, method._gemm_impl)


def inapplicable_reason(loaded: LoadedModel) -> str | None:
    methods = (getattr(layer, "quant_method", None) for layer in loaded.modules)
    gemms = (getattr(method, "_gemm_impl", None) for method in methods)
    if any(getattr(gemm, "func", None) is _gemm for gemm in gemms):
        return None
    no_layer = f"cuBLAS runs no 16-bit layer of at most {MAX_OUTPUTS} outputs on this worker"
    return _why_not_used(loaded.vllm_config) or no_layer


GL9 = Patch(
    id="GL9",
    name="narrow-linear",
    purpose=(
        "Quantised checkpoints leave GDN's gates and the experts' router in 16 bits. They have too "
        "few outputs to fill a GPU with cuBLAS's tiles. In a decode step this gives each output "
        "its own programs, which sum in float32."
    ),
    applies_when="an uncompiled model with GDN layers or experts runs under CUDA graphs",
    applies=lambda engine: (
        engine.on_gpu and not engine.compiled and (engine.has_gdn or engine.has_experts)
    ),
    why_inapplicable=inapplicable_reason,
    install=lambda _: loading.after_loading(patch_layers),
    counts="products of a narrow layer",
    depends_on=(
        loading.LOAD_MODEL,
        "vllm.model_executor.layers.linear:UnquantizedLinearMethod",
        "vllm.model_executor.layers.utils:cuda_unquantized_gemm",
    ),
    credit="genesis-lab",
    preset="recommended",
)

PATCHES = (GL9,)
