"""Stands in for Marlin's CUDA kernels, so that vLLM's loaders and layers can run on a CPU.

vLLM's own Python packer repacks the codes. On a GPU the same tests run the real kernels.
"""

import torch
from vllm import _custom_ops
from vllm.model_executor.kernels import linear
from vllm.model_executor.kernels.linear.mixed_precision.marlin import MarlinLinearKernel
from vllm.model_executor.layers.quantization.utils import marlin_utils, marlin_utils_test

from genesis_kernels.int8 import reference
from genesis_kernels.int8.marlin import MarlinWeight


def repack(packed, size_k, size_n, num_bits):
    shifts = torch.arange(0, 32, num_bits, dtype=torch.int32)[:, None]
    codes = (packed[:, None] >> shifts & (2**num_bits - 1)).reshape(size_k, size_n)
    order = marlin_utils_test.get_weight_perm(num_bits)
    return marlin_utils_test.marlin_weights(codes, size_k, size_n, num_bits, order)


def gemm(x, _, codes, bias, scales, global_scale, zero_points, *more):
    weight = MarlinWeight(codes, scales, zero_points if zero_points.numel() else None)
    out = x.float() @ reference.dequantise(weight).T
    if bias is not None:
        positions = marlin_utils.marlin_permute_bias(torch.arange(len(bias)))
        out += bias[positions.argsort()]
    return out.to(x.dtype)


def install(set_attribute=setattr):
    set_attribute(_custom_ops, "gptq_marlin_repack", repack)
    set_attribute(torch.ops._C, "marlin_gemm", gemm)
    set_attribute(marlin_utils, "get_marlin_workspace", lambda device: torch.zeros(1))
    set_attribute(MarlinLinearKernel, "can_implement", classmethod(lambda *_: (True, None)))
    set_attribute(MarlinLinearKernel, "is_supported", classmethod(lambda *_: (True, None)))
    kernels = {platform: [MarlinLinearKernel] for platform in linear._POSSIBLE_KERNELS}
    set_attribute(linear, "_POSSIBLE_KERNELS", kernels)
