"""A layer that GL7 serves: in which steps, and with which tiles."""

from dataclasses import dataclass

import torch

from genesis_kernels.int8 import ops
from genesis_lab.catalogue.kernel import Shape
from genesis_lab.overlay import tuned
from genesis_lab.patches.layers.int8 import _settings

# vLLM groups the rows of long steps in tiles of this many.
EXPERT_TILE_ROWS = 64


@dataclass
class Layer:
    int8: ops.Int8Layer
    # Its shape in a tuning table, without the rows.
    sizes: Shape
    bias: torch.Tensor | None = None
    # Overrides the tuning table.
    min_rows: int | None = None
    # Whether it is a feed-forward layer's first product, and takes the activation too.
    fuses_activation: bool = False

    def takes(self, rows: int) -> bool:
        """Returns whether a step of this many tokens runs in INT8."""
        if rows < _settings.FEWEST_ROWS:
            return False
        # A graph may replay for decode, and would keep the scratch memory for good.
        if self.int8.factors.is_cuda and torch.cuda.is_current_stream_capturing():
            return False
        if self.min_rows is not None:
            return rows >= self.min_rows
        settings = tuned.settings(_settings.SWITCH_KERNEL, **self.sizes, rows=rows)
        return bool(settings.get("int8", _settings.pays_by_default(self.sizes | {"rows": rows})))

    def tiles(self, rows: int) -> ops.Tiles:
        settings = tuned.settings(_settings.PRODUCT_KERNEL, **self.sizes, rows=rows)
        return ops.Tiles(**{knob: int(value) for knob, value in settings.items()})

    def warm_up(self) -> None:
        """Launches each build that a step could, on one row."""
        x = self.int8.factors.new_zeros(1, self.int8.num_inputs)
        # No entry serves more rows than its own, so the defaults may be needed too.
        for tiles in {ops.Tiles(), *map(self.tiles, tuned.tuned_rows(_settings.PRODUCT_KERNEL))}:
            if "experts" not in self.sizes:
                # A compiled model never calls the fused layer.
                for is_gated in {False, self.fuses_activation}:
                    self.int8.linear(x, tiles, self.bias, is_gated)
                continue
            zeros = x.new_zeros(EXPERT_TILE_ROWS, dtype=torch.int32)
            for pair_weights in (None, zeros.float()):
                routing = ops.Routing(zeros, zeros[:1], zeros, EXPERT_TILE_ROWS, 1, pair_weights)
                self.int8.experts(x, routing, x.new_empty(1, self.int8.num_outputs), tiles)
