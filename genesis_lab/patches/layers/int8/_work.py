"""The product that both of GL7's tunable kernels time."""

import functools
from typing import NamedTuple

import torch

from genesis_kernels.int8 import ops, reference
from genesis_kernels.int8.marlin import MarlinWeight
from genesis_lab.catalogue.kernel import Kernel, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.layers._token_alignment import align
from genesis_lab.patches.layers.int8._layers import EXPERT_TILE_ROWS

GROUP_SIZE = 128


def random_weight(
    outputs: int, inputs: int, dtype: torch.dtype, device: str, experts: tuple[int, ...] = ()
) -> MarlinWeight:
    """Returns a symmetric matrix. Any words are valid codes, so none has to be packed."""
    codes_shape = *experts, inputs // 16, 8 * outputs
    codes = torch.randint(256, codes_shape, dtype=torch.uint8, device=device).view(torch.int32)
    scales = (torch.rand(*experts, inputs // GROUP_SIZE, outputs, device=device) + 0.5) / 256
    return MarlinWeight(codes, scales.to(dtype))


class Pairs(NamedTuple):
    """The expert of each (token, expert) pair, and the pairs in tiles."""

    experts: torch.Tensor
    routing: ops.Routing


class Int4Product(Kernel):
    """One layer with random weights and activations. Each token picks its experts at random."""

    patches = ("GL7",)
    # Rounding both operands to INT8 leaves about 1.3%.
    tolerance = 2.5e-2

    def __init__(self, shape: Shape, context: int | None, device: str) -> None:
        super().__init__(shape, context, device)
        self.dtype = torch.float16 if device == "cpu" else torch.bfloat16
        self.num_experts = shape.get("experts", 0)
        # The way down from an expert has a row for each pair, and the way up one for each token.
        is_down = self.num_experts and shape["outputs"] > shape["inputs"]
        self.top_k = 1 if is_down else shape.get("used", 1)
        num_rows = shape["rows"] * shape.get("used", 1) // self.top_k
        self.x = torch.randn(num_rows, shape["inputs"], dtype=self.dtype, device=device)

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        shapes: list[Shape] = [{"outputs": n, "inputs": k} for n, k in model.linears()]
        if model.has_experts:
            num_experts, top_k, width = model.experts()
            hidden = model.size("hidden_size")
            shapes += [
                {"outputs": n, "inputs": k, "experts": num_experts, "used": top_k}
                for n, k in ((2 * width, hidden), (hidden, width))
            ]
        return [s for s in shapes if s["outputs"] % 64 == 0 and s["inputs"] % GROUP_SIZE == 0]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        experts = {"experts": 2, "used": 2} if "experts" in shape else {}
        return shape | experts | {"outputs": 192, "inputs": 256, "rows": 5}

    @functools.cached_property
    def pairs(self) -> Pairs:
        generator = torch.Generator().manual_seed(0)
        scores = torch.rand(self.shape["rows"], self.num_experts, generator=generator)
        topk_ids = scores.topk(self.shape["used"]).indices
        pairs, tile_experts, count = align(topk_ids, EXPERT_TILE_ROWS, 0, self.device)
        assert pairs is not None
        routing = ops.Routing(pairs, tile_experts, count, EXPERT_TILE_ROWS, self.top_k)
        return Pairs(topk_ids.flatten().to(self.device), routing)

    def draw(self) -> ops.Int8Layer:
        experts = (self.num_experts,) if self.num_experts else ()
        outputs, inputs = self.shape["outputs"], self.shape["inputs"]
        return ops.Int8Layer(random_weight(outputs, inputs, self.dtype, self.device, experts))

    def _new_output(self) -> torch.Tensor:
        return self.x.new_empty(len(self.x) * self.top_k, self.shape["outputs"])

    def on_int8(self, layer: ops.Int8Layer, tiles: ops.Tiles) -> torch.Tensor:
        if not self.num_experts:
            return layer.linear(self.x, tiles)
        out = self._new_output()
        layer.experts(self.x, self.pairs.routing, out, tiles)
        return out

    @functools.cached_property
    def _marlin_workspace(self) -> torch.Tensor:
        from vllm.model_executor.layers.quantization.utils import marlin_utils

        return marlin_utils.get_marlin_workspace(self.x.device)

    def on_marlin(self, layer: ops.Int8Layer) -> torch.Tensor:
        from vllm import _custom_ops
        from vllm.model_executor.layers.quantization.utils import marlin_utils
        from vllm.scalar_type import scalar_types

        codes, scales, _ = layer.weight
        if not self.num_experts:
            return marlin_utils.apply_gptq_marlin_linear(
                input=self.x,
                weight=codes,
                weight_scale=scales,
                weight_zp=self._marlin_workspace[:0],
                workspace=self._marlin_workspace,
                wtype=scalar_types.uint4b8,
                output_size_per_partition=layer.num_outputs,
                input_size_per_partition=layer.num_inputs,
            )
        routing = self.pairs.routing
        return _custom_ops.moe_wna16_marlin_gemm(
            input=self.x,
            output=self._new_output(),
            b_qweight=codes,
            b_bias=None,
            b_scales=scales,
            global_scale=None,
            b_qzeros=None,
            workspace=self._marlin_workspace,
            sorted_token_ids=routing.sorted_pairs,
            expert_ids=routing.tile_experts,
            num_tokens_past_padded=routing.num_sorted,
            topk_weights=self.x.new_empty(len(self.x), self.top_k, dtype=torch.float32),
            moe_block_size=routing.tile_rows,
            top_k=self.top_k,
            mul_topk_weights=False,
            b_q_type=scalar_types.uint4b8,
            size_m=len(self.x),
            size_n=layer.num_outputs,
            size_k=layer.num_inputs,
            use_atomic_add=False,
            use_fp32_reduce=True,
            is_zp_float=False,
        )

    def reference(self, inputs: ops.Int8Layer) -> torch.Tensor:
        if not self.num_experts:
            return self.x.float() @ reference.dequantise(inputs.weight).T
        rows = self.x.repeat_interleave(self.top_k, dim=0)
        out = self._new_output().float()
        for expert in range(self.num_experts):
            is_its = self.pairs.experts == expert
            out[is_its] = rows[is_its].float() @ reference.dequantise(inputs.weight, expert).T
        return out

    def bytes_read(self) -> int:
        return int(max(self.num_experts, 1) * self.shape["outputs"] * self.shape["inputs"] // 2)
