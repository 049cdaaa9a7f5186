"""vLLM's Marlin matmul over 4-bit weights, whose reduction P23 chooses."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import torch

from genesis_lab.catalogue.kernel import Kernel, Knob, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape

GROUP_SIZE = 128


class Weight(NamedTuple):
    """A 4-bit weight matrix in the plain layout, and the same in Marlin's."""

    codes: torch.Tensor
    scales: torch.Tensor
    marlin_codes: torch.Tensor
    marlin_scales: torch.Tensor


class Marlin(Kernel):
    name = "marlin"
    knobs: ClassVar[Mapping[str, Knob]] = {"fp32_reduce": Knob((True, False))}
    patches = ("P23",)
    formats = ("int4",)
    rows = (8,)
    tolerance = 1e-2
    is_triton = False

    def __init__(self, shape: Shape, context: int | None, device: str) -> None:
        super().__init__(shape, context, device)
        from vllm.model_executor.layers.quantization.utils import marlin_utils, marlin_utils_test
        from vllm.scalar_type import scalar_types

        self.marlin_utils = marlin_utils
        self.packing_utils = marlin_utils_test
        self.weight_type = scalar_types.uint4b8
        self.size_n = shape["outputs"]
        self.size_k = shape["inputs"]
        self.activations = torch.randn(
            shape["rows"], self.size_k, device=device, dtype=torch.bfloat16
        )
        self.workspace = marlin_utils.get_marlin_workspace(self.activations.device)

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        return [
            {"outputs": outputs, "inputs": inputs}
            for outputs, inputs in model.linears()
            if outputs % 64 == 0 and inputs % GROUP_SIZE == 0
        ]

    def default(self) -> Settings:
        return {"fp32_reduce": True}

    def draw(self) -> Weight:
        size_k, size_n = self.size_k, self.size_n
        codes = torch.randint(16, (size_k, size_n), device=self.device, dtype=torch.uint8)
        num_groups = size_k // GROUP_SIZE
        scales = ((torch.rand(num_groups, size_n, device=self.device) + 0.5) / 64).bfloat16()
        permutation = self.packing_utils.get_weight_perm(4)
        permuted = self.packing_utils.marlin_permute_weights(codes, size_k, size_n, permutation)
        marlin_codes = (permuted[:, ::2] | permuted[:, 1::2] << 4).view(torch.int32)
        marlin_scales = self.marlin_utils.marlin_permute_scales(scales, size_k, size_n, GROUP_SIZE)
        return Weight(codes, scales, marlin_codes, marlin_scales)

    def run(self, inputs: Weight, settings: Settings) -> torch.Tensor:
        return self.marlin_utils.apply_gptq_marlin_linear(
            input=self.activations,
            weight=inputs.marlin_codes,
            weight_scale=inputs.marlin_scales,
            # An empty tensor, since the format has no zero points.
            weight_zp=self.workspace[:0],
            workspace=self.workspace,
            wtype=self.weight_type,
            output_size_per_partition=self.size_n,
            input_size_per_partition=self.size_k,
            use_fp32_reduce=settings["fp32_reduce"],
        )

    def reference(self, inputs: Weight) -> torch.Tensor:
        codes = inputs.codes.view(-1, GROUP_SIZE, self.size_n).float()
        scales = inputs.scales[:, None].float()
        return self.activations.float() @ ((codes - 8) * scales).view(self.size_k, self.size_n)

    def bytes_read(self) -> int:
        num_weights = self.size_n * self.size_k
        return int(num_weights // 2 + 2 * num_weights // GROUP_SIZE)


KERNEL = Marlin
