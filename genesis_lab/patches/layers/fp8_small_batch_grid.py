"""vLLM's Triton matmul over block-scaled FP8, which P81 launches."""

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar
from unittest import mock

import torch

from genesis_lab.catalogue.kernel import Kernel, Knob, Rival, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.layers import _block_fp8, _tiles
from genesis_lab.patches.layers._block_fp8 import BLOCK_SIZE, ScaledMatrix
from genesis_lab.patches.layers.fp8_small_batch import untuned_settings

STOCK_SETTINGS = {
    "tile_rows": 64,
    "tile_outputs": BLOCK_SIZE,
    "tile_inputs": BLOCK_SIZE,
    "warps": 4,
    "stages": 2,
}


class Fp8Matmul(Kernel):
    name = "fp8-matmul"
    knobs: ClassVar[Mapping[str, Knob]] = {
        "tile_outputs": Knob((16, 32, 64, 128, 256), grid=(32, 64, 128)),
        "tile_rows": Knob((16, 32, 64, 128), grid=(16, 64)),
        # vLLM takes one scale per step, so a wider tile than the block would be wrong.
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

        self.fp8_utils = fp8_utils
        self.activations = _block_fp8.random_matrix(
            (shape["rows"], shape["inputs"]), block_rows=1, device=device
        )

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        return [
            {"outputs": outputs, "inputs": inputs}
            for outputs, inputs in model.linears()
            if inputs % BLOCK_SIZE == 0
        ]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        size = 3 * BLOCK_SIZE
        return shape | {"outputs": size, "inputs": size, "rows": min(shape["rows"], 40)}

    def default(self) -> Settings:
        rows = self.shape["rows"]
        if self.device == "cuda":
            configs_by_rows = self.fp8_utils.get_w8a8_block_fp8_configs(
                self.shape["outputs"], self.shape["inputs"], BLOCK_SIZE, BLOCK_SIZE
            )
            if configs_by_rows:
                nearest = min(configs_by_rows, key=lambda tuned_rows: abs(tuned_rows - rows))
                return _tiles.from_vllm_config(configs_by_rows[nearest])
        return {**STOCK_SETTINGS, **untuned_settings(rows)}

    def draw(self) -> ScaledMatrix:
        """Returns a random weight matrix."""
        weight_shape = (self.shape["outputs"], self.shape["inputs"])
        return _block_fp8.random_matrix(weight_shape, block_rows=BLOCK_SIZE, device=self.device)

    def _run_stock(self, weight: ScaledMatrix) -> torch.Tensor:
        return self.fp8_utils.w8a8_triton_block_scaled_mm(
            self.activations.values,
            weight.values,
            self.activations.scales,
            weight.scales,
            block_size=[BLOCK_SIZE, BLOCK_SIZE],
            output_dtype=torch.float16 if self.device == "cpu" else torch.bfloat16,
        )

    def run(self, inputs: ScaledMatrix, settings: Settings) -> torch.Tensor:
        configs = {1: {"GROUP_SIZE_M": 32} | _tiles.to_vllm_config(settings)}
        with mock.patch.object(self.fp8_utils, "get_w8a8_block_fp8_configs", lambda *_: configs):
            return self._run_stock(inputs)

    def reference(self, inputs: ScaledMatrix) -> torch.Tensor:
        activations = _block_fp8.dequantise(self.activations, block_rows=1)
        return activations @ _block_fp8.dequantise(inputs, block_rows=BLOCK_SIZE).T

    def bytes_read(self) -> int:
        return int(self.shape["outputs"] * self.shape["inputs"])

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        return {"stock": functools.partial(Rival, self.draw, self._run_stock, self.bytes_read())}


KERNEL = Fp8Matmul
