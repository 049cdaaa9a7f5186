"""Our attention kernel over a TurboQuant cache. Tables are tuned for one stream."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, ClassVar

import torch

from genesis_kernels.turboquant import attention, reference
from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_kernels.turboquant.samples import example_centroids, random_slots
from genesis_lab.catalogue.kernel import Kernel, Knob, Rival, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError

PAGE = 64


class TurboQuantAttention(Kernel):
    name = "tq-attention"
    knobs: ClassVar[Mapping[str, Knob]] = {
        "tile_tokens": Knob((16, 32, 64, 128, 256), grid=(32, 64, 128)),
        "max_rows": Knob((8, 16, 32, 64), grid=(16, 32)),
        "warps": Knob((1, 2, 4, 8, 16), grid=(2, 4, 8)),
        "stages": Knob((1, 2, 3, 4, 5, 6, 7), grid=(1, 3, 5)),
        "programs_per_multiprocessor": Knob((1, 2, 3, 4, 6, 8), grid=(1, 2, 3, 4)),
    }
    patches = ("P40", "P67")
    formats = tuple(reversed(PRESETS))
    contexts = (4096, 32768, 131072)

    def __init__(self, shape: Shape, context: int | None, device: str, streams: int = 1) -> None:
        super().__init__(shape, context, device)
        assert context is not None
        rows, size = shape["rows"], shape["head_size"]
        self.layout, self.scale = SlotLayout.of(shape["format"], size), size**-0.5
        # Three short, so that every check sees a partial tile.
        self.length = context - 3
        self.slots = streams * -(-context // PAGE), PAGE, shape["kv_heads"]
        self.query_rows, self.streams = rows, streams
        self.dtype = torch.float16 if device == "cpu" else torch.bfloat16
        self.query = torch.randn(streams * rows, shape["heads"], size, device=device).to(self.dtype)
        self.table = torch.randperm(self.slots[0]).int().view(streams, -1).to(device)
        self.starts = self._ints(range(0, len(self.query) + 1, rows))
        self.lengths = self._ints([self.length] * streams)
        self.centroids = example_centroids(self.layout, device)
        generator = torch.Generator("cuda" if device == "cuda" else "cpu").manual_seed(0)
        self.stocks = random_slots(self.slots, self.layout, generator).to(device)
        # In parts, since the reference spends many bytes on each bit.
        parts = self.stocks.split(256)
        self.ours = torch.cat([reference.to_pages(p, self.layout, self.centroids) for p in parts])

    def _ints(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        heads, kv_heads, size = model.attention()
        try:
            SlotLayout.of("turboquant_k8v4", size)
        except ValueError as error:
            raise InputError(f"its {error}.") from None
        return [{"heads": heads, "kv_heads": kv_heads, "head_size": size}]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        return shape | {"heads": shape["heads"] // shape["kv_heads"], "kv_heads": 1}

    def default(self) -> Settings:
        return asdict(attention.LaunchConfig())

    def draw(self) -> torch.Tensor:
        return self.ours.clone()

    def call(self, attend: Callable[..., Any], cache: torch.Tensor, **extra: Any) -> Any:
        batch = self.query, cache, self.table, self.starts, self.lengths
        return attend(
            *batch, layout=self.layout, centroids=self.centroids, scale=self.scale, **extra
        )

    def run(self, inputs: torch.Tensor, settings: Settings) -> Any:
        launch = attention.LaunchConfig(**{knob: int(value) for knob, value in settings.items()})
        return self.call(
            attention.paged_attention, inputs, max_query_length=self.query_rows, launch=launch
        )

    def reference(self, inputs: torch.Tensor) -> Any:
        return self.call(reference.paged_attention, self.stocks)

    def bytes_read(self) -> int:
        return int(self.streams * self.length * self.shape["kv_heads"] * self.layout.size)

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        return {"stock": self.stock, "FlashAttention, BF16 cache": self.flash}

    def stock(self) -> Rival:
        from vllm.v1.attention.ops.triton_turboquant_decode import (
            triton_turboquant_decode_attention,
        )

        # One launch for all rows, which is more than stock's backend does for several streams.
        layout, table = self.layout, self.table.repeat_interleave(self.query_rows, 0)
        lengths = self._ints(
            [*range(self.length - self.query_rows + 1, self.length + 1)] * self.streams
        )
        rotation = reference.hadamard(layout.head_size).float().to(self.device)

        def run(cache: torch.Tensor) -> Any:
            return triton_turboquant_decode_attention(
                *(self.query, cache, table, lengths, rotation, self.centroids, self.scale),
                mse_bits=layout.key_bits * layout.coded_keys,
                key_packed_size=layout.values_at,
                value_quant_bits=layout.value_bits,
                key_fp8=not layout.coded_keys,
                norm_correction=layout.coded_keys,
                PiT=rotation,
            )

        return Rival(self.stocks.clone, run, self.bytes_read())

    def flash(self) -> Rival:
        from vllm.v1.attention.backends import fa_utils

        size = self.layout.head_size
        version = fa_utils.get_flash_attn_version(head_size=size)

        def draw() -> torch.Tensor:
            return torch.randn(2, *self.slots, size, device=self.device, dtype=self.dtype)

        def run(cache: torch.Tensor) -> Any:
            return fa_utils.flash_attn_varlen_func(
                *(self.query, cache[0], cache[1], self.query_rows, self.starts, self.length),
                seqused_k=self.lengths,
                causal=True,
                block_table=self.table,
                fa_version=version,
            )

        return Rival(draw, run, self.bytes_read() // self.layout.size * size * 4)


KERNEL = TurboQuantAttention
