"""vLLM's Triton matrix product over block-scaled FP8, which P81 launches."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar
from unittest import mock

import torch

from genesis_lab.catalogue.kernel import Kernel, Knob, Rival, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.layers import _block_fp8, _tiles
from genesis_lab.patches.layers._block_fp8 import BLOCK
from genesis_lab.patches.layers.fp8_small_batch import untuned_settings

STOCK = {"tile_rows": 64, "tile_outputs": BLOCK, "tile_inputs": BLOCK, "warps": 4, "stages": 2}


class Fp8Matmul(Kernel):
    name = "fp8-matmul"
    knobs: ClassVar[Mapping[str, Knob]] = {
        "tile_outputs": Knob((16, 32, 64, 128, 256), grid=(32, 64, 128)),
        "tile_rows": Knob((16, 32, 64, 128), grid=(16, 64)),
        # vLLM takes one scale a step, so a wider tile than the block would be wrong.
        "tile_inputs": Knob((32, 64, 128), grid=(128,)),
        "warps": Knob((1, 2, 4, 8), grid=(2, 4, 8)),
        "stages": Knob((1, 2, 3, 4, 5, 6, 8), grid=(2, 3, 4, 6)),
    }
    patches = ("P81",)
    rows = (8,)
    tolerance = 1e-2

    def __init__(self, shape: Shape, context: int | None, device: str) -> None:
        super().__init__(shape, context, device)
        from vllm.model_executor.layers.quantization.utils import fp8_utils

        self.vllm = fp8_utils
        self.batch = _block_fp8.draw(shape["rows"], shape["inputs"], block_rows=1, device=device)

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        return [{"outputs": n, "inputs": k} for n, k in model.linears() if k % BLOCK == 0]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        return shape | {"outputs": 3 * BLOCK, "inputs": 3 * BLOCK, "rows": min(shape["rows"], 40)}

    def default(self) -> Settings:
        rows, outputs, inputs = (self.shape[key] for key in ("rows", "outputs", "inputs"))
        if self.device == "cuda" and (
            files := self.vllm.get_w8a8_block_fp8_configs(outputs, inputs, BLOCK, BLOCK)
        ):
            return _tiles.from_vllm(files[min(files, key=lambda tuned: abs(tuned - rows))])
        return {**STOCK, **untuned_settings(rows)}

    def draw(self) -> Any:
        size = self.shape["outputs"], self.shape["inputs"]
        return _block_fp8.draw(*size, block_rows=BLOCK, device=self.device)

    def _stock(self, inputs: Any) -> Any:
        dtype = torch.float16 if self.device == "cpu" else torch.bfloat16
        return self.vllm.w8a8_triton_block_scaled_mm(
            self.batch[0], inputs[0], self.batch[1], inputs[1], [BLOCK, BLOCK], dtype
        )

    def run(self, inputs: Any, settings: Settings) -> Any:
        config = {"GROUP_SIZE_M": 32} | _tiles.for_vllm(settings)
        with mock.patch.object(self.vllm, "get_w8a8_block_fp8_configs", lambda *_: {1: config}):
            return self._stock(inputs)

    def reference(self, inputs: Any) -> Any:
        values, scales = inputs
        return _block_fp8.expand(*self.batch, 1) @ _block_fp8.expand(values, scales, BLOCK).T

    def bytes_read(self) -> int:
        return int(self.shape["outputs"] * self.shape["inputs"])

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        return {"stock": functools.partial(Rival, self.draw, self._stock, self.bytes_read())}


KERNEL = Fp8Matmul
