"""A layer that GL7 serves: from how many rows, and with which tiles."""

import torch

from genesis_kernels.int8 import ops
from genesis_lab.catalogue.kernel import Settings, Shape
from genesis_lab.overlay import tuned
from genesis_lab.patches.layers.int8 import _settings

# vLLM groups the rows of long steps in tiles of this many.
EXPERT_TILE_ROWS = 64
DEFAULT_TILES = ops.Tiles()


def to_tiles(settings: Settings) -> ops.Tiles:
    return ops.Tiles(**{knob: int(value) for knob, value in settings.items()})


def _tuned_by_rows(kernel: str, sizes: Shape) -> list[tuple[int, Settings]]:
    """Returns what the tables have for a layer, at each length of step, the shortest first."""
    lookups = (
        (rows, tuned.settings(kernel, **sizes, rows=rows)) for rows in tuned.tuned_rows(kernel)
    )
    return [(rows, settings) for rows, settings in sorted(lookups) if settings]


def switching_rows(sizes: Shape) -> int:
    """Returns the shortest tuned step from which INT8 always won, or else the default."""
    verdicts = _tuned_by_rows(_settings.SWITCH_KERNEL, sizes)
    last_loss = max((rows for rows, settings in verdicts if not settings["int8"]), default=0)
    wins = (rows for rows, _ in verdicts if rows > last_loss)
    untuned = max(_settings.default_min_rows(sizes), last_loss + 1)
    return max(next(wins, untuned), _settings.FEWEST_ROWS)


class Layer:
    """It reads the tables once, since a fast GPU waits for whatever the host does in a step."""

    def __init__(
        self, int8: ops.Int8Layer, sizes: Shape, bias: torch.Tensor | None, min_rows: int | None
    ) -> None:
        """`sizes` is its shape in a tuning table, without the rows. `min_rows` overrides those."""
        self.int8 = int8
        self.bias = bias
        self.min_rows = min_rows or switching_rows(sizes)
        # Whether it is a feed-forward layer's first product, and takes the activation too.
        self.fuses_activation = False
        self.has_experts = "experts" in sizes
        self._is_on_gpu = int8.factors.is_cuda
        self._tuned_tiles = [
            (rows, to_tiles(settings))
            for rows, settings in _tuned_by_rows(_settings.PRODUCT_KERNEL, sizes)
        ]

    def takes(self, rows: int) -> bool:
        """Returns whether a step of this many tokens runs in INT8."""
        if rows < self.min_rows:
            return False
        # A graph may replay for decode, and would keep the scratch memory for good.
        return not (self._is_on_gpu and torch.cuda.is_current_stream_capturing())

    def tiles(self, rows: int) -> ops.Tiles:
        for most_rows, tiles in self._tuned_tiles:
            if rows <= most_rows:
                return tiles
        return DEFAULT_TILES

    def warm_up(self) -> None:
        """Launches each build that a step could, on one row."""
        x = self.int8.factors.new_zeros(1, self.int8.num_inputs)
        for tiles in {DEFAULT_TILES, *(tiles for _, tiles in self._tuned_tiles)}:
            if self.has_experts:
                self._warm_up_experts(x, tiles)
                continue
            # A compiled model never calls the fused layer.
            for is_gated in {False, self.fuses_activation}:
                self.int8.linear(x, tiles, self.bias, is_gated)

    def _warm_up_experts(self, x: torch.Tensor, tiles: ops.Tiles) -> None:
        zeros = x.new_zeros(EXPERT_TILE_ROWS, dtype=torch.int32)
        for pair_weights in (None, zeros.float()):
            routing = ops.Routing(zeros, zeros[:1], zeros, EXPERT_TILE_ROWS, 1, pair_weights)
            self.int8.experts(x, routing, x.new_empty(1, self.int8.num_outputs), tiles)
