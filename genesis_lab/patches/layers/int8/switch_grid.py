"""Whether GL7 or Marlin is faster, at each length of step."""

from collections.abc import Mapping
from typing import ClassVar

import torch

from genesis_kernels.int8 import ops
from genesis_lab.catalogue.kernel import Knob, Settings
from genesis_lab.patches.layers.int8 import _settings
from genesis_lab.patches.layers.int8._work import Int4Product


class Int8Switch(Int4Product):
    name = _settings.SWITCH_KERNEL
    knobs: ClassVar[Mapping[str, Knob]] = {"int8": Knob((False, True))}
    rows = (128, 192, 256, 384, 512, 1024, 2048, 4128)
    is_triton = False

    def default(self) -> Settings:
        return {"int8": self.shape["rows"] >= _settings.default_min_rows(self.shape)}

    def run(self, inputs: ops.Int8Layer, settings: Settings) -> torch.Tensor:
        return self.on_int8(inputs, ops.Tiles()) if settings["int8"] else self.on_marlin(inputs)


KERNEL = Int8Switch
