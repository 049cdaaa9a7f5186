"""vLLM's Marlin product over 4-bit weights, whose reduction P23 chooses."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from genesis_lab.catalogue.kernel import Kernel, Knob, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape

GROUP = 128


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
        from vllm import _custom_ops
        from vllm.model_executor.layers.quantization.utils import marlin_utils, marlin_utils_test
        from vllm.scalar_type import scalar_types

        self.ops, self.vllm, self.type = _custom_ops, marlin_utils, scalar_types.uint4b8
        self.order = marlin_utils_test
        self.n, self.k = shape["outputs"], shape["inputs"]
        self.batch = torch.randn(shape["rows"], self.k, device=device, dtype=torch.bfloat16)
        self.locks = marlin_utils.get_marlin_workspace(self.batch.device)

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        fitting = [(n, k) for n, k in model.linears() if n % 64 == 0 and k % GROUP == 0]
        return [{"outputs": n, "inputs": k} for n, k in fitting]

    def default(self) -> Settings:
        return {"fp32_reduce": True}

    def draw(self) -> Any:
        """Codes and their scales, then both in Marlin's order."""
        size = self.k, self.n
        codes = torch.randint(16, size, device=self.device, dtype=torch.uint8)
        scales = ((torch.rand(self.k // GROUP, self.n, device=self.device) + 0.5) / 64).bfloat16()
        ordered = self.order.marlin_permute_weights(codes, *size, self.order.get_weight_perm(4))
        words = (ordered[:, ::2] | ordered[:, 1::2] << 4).view(torch.int32)
        return codes, scales, words, self.vllm.marlin_permute_scales(scales, *size, GROUP)

    def run(self, inputs: Any, settings: Settings) -> Any:
        return self.vllm.apply_gptq_marlin_linear(
            *(self.batch, *inputs[2:], self.locks[:0], self.locks, self.type, self.n, self.k),
            use_fp32_reduce=settings["fp32_reduce"],
        )

    def reference(self, inputs: Any) -> Any:
        codes, scales = inputs[0].view(-1, GROUP, self.n).float(), inputs[1][:, None].float()
        return self.batch.float() @ ((codes - 8) * scales).view(self.k, self.n)

    def bytes_read(self) -> int:
        return int(self.n * self.k // 2 + 2 * self.n * self.k // GROUP)


KERNEL = Marlin
