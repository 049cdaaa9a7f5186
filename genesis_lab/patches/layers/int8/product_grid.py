"""The tiles of GL7's product. Its times include rounding the activations and the weights."""

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar

import torch

from genesis_kernels.int8 import ops
from genesis_lab.catalogue.kernel import Knob, Rival, Settings
from genesis_lab.patches.layers.int8._layers import to_tiles
from genesis_lab.patches.layers.int8._settings import PRODUCT_KERNEL
from genesis_lab.patches.layers.int8._work import Int4Product


class Int8Product(Int4Product):
    name = PRODUCT_KERNEL
    knobs: ClassVar[Mapping[str, Knob]] = {
        "tile_outputs": Knob((64, 128, 256), grid=(128, 256)),
        "tile_rows": Knob((64, 128, 256), grid=(64, 128)),
        "tile_inputs": Knob((32, 64, 128), grid=(64, 128)),
        "warps": Knob((2, 4, 8, 16), grid=(4, 8)),
        "stages": Knob((2, 3, 4, 5, 6), grid=(2, 3, 4)),
    }
    rows = (4128,)

    def default(self) -> Settings:
        return dict(ops.Tiles()._asdict())

    def run(self, inputs: ops.Int8Layer, settings: Settings) -> torch.Tensor:
        return self.on_int8(inputs, to_tiles(settings))

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        return {"Marlin": functools.partial(Rival, self.draw, self.on_marlin, self.bytes_read())}


KERNEL = Int8Product
