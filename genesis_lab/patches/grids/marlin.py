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
        from vllm.model_executor.layers.quantization.utils import marlin_utils
        from vllm.scalar_type import scalar_types

        self.ops, self.vllm, self.type = _custom_ops, marlin_utils, scalar_types.uint4b8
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
        """GPTQ's words of eight codes with their scales, then both in Marlin's order."""
        words = torch.randint(-(2**31), 2**31, (self.k // 8, self.n), device=self.device).int()
        scales = ((torch.rand(self.k // GROUP, self.n, device=self.device) + 0.5) / 64).bfloat16()
        repacked = self.ops.gptq_marlin_repack(words, self.k, self.n, 4)
        return (
            words,
            scales,
            repacked,
            self.vllm.marlin_permute_scales(scales, self.k, self.n, GROUP),
        )

    def run(self, inputs: Any, settings: Settings) -> Any:
        return self.vllm.apply_gptq_marlin_linear(
            *(self.batch, *inputs[2:], self.locks[:0], self.locks, self.type, self.n, self.k),
            use_fp32_reduce=settings["fp32_reduce"],
        )

    def reference(self, inputs: Any) -> Any:
        words, scales = inputs[:2]
        shifts = torch.arange(0, 32, 4, device=self.device, dtype=torch.int32)[:, None]
        codes = ((words[:, None] >> shifts) & 15).view(-1, GROUP, self.n)
        return self.batch.float() @ ((codes - 8) * scales[:, None].float()).view(self.k, self.n)

    def bytes_read(self) -> int:
        return int(self.n * self.k // 2 + 2 * self.n * self.k // GROUP)


KERNEL = Marlin
