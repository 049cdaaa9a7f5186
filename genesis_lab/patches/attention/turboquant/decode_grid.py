"""Makes our TurboQuant attention kernel tunable. Tables are tuned for one request."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch

from genesis_kernels.attention.launch import LaunchConfig, default_launch
from genesis_kernels.hadamard import hadamard
from genesis_kernels.turboquant import attention, reference
from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_kernels.turboquant.samples import example_centroids, random_slots
from genesis_lab.catalogue.kernel import Kernel, Knob, Rival, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError

BLOCK_SIZE = 64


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

    def __init__(self, shape: Shape, context: int | None, device: str, num_reqs: int = 1) -> None:
        super().__init__(shape, context, device)
        assert context is not None
        head_size = shape["head_size"]
        self.layout = SlotLayout.from_preset(shape["format"], head_size)
        self.scale = head_size**-0.5
        self.num_reqs = num_reqs
        self.query_len = shape["rows"]
        # Three short, so that every check sees a partial tile.
        self.seq_len = context - 3
        num_blocks = num_reqs * math.ceil(context / BLOCK_SIZE)
        self.slots_shape = num_blocks, BLOCK_SIZE, shape["kv_heads"]
        self.dtype = torch.float16 if device == "cpu" else torch.bfloat16
        num_tokens = num_reqs * self.query_len
        query = torch.randn(num_tokens, shape["heads"], head_size, device=device)
        self.query = query.to(self.dtype)
        self.block_table = torch.randperm(num_blocks).int().view(num_reqs, -1).to(device)
        self.query_start_loc = self._int_tensor(range(0, num_tokens + 1, self.query_len))
        self.seq_lens = self._int_tensor([self.seq_len] * num_reqs)
        self.centroids = example_centroids(self.layout, device)
        generator = torch.Generator("cuda" if device == "cuda" else "cpu").manual_seed(0)
        self.stock_cache = random_slots(self.slots_shape, self.layout, generator).to(device)
        # In chunks, since the reference spends many bytes on each bit.
        chunks = self.stock_cache.split(256)
        self.our_cache = torch.cat(
            [reference.to_pages(chunk, self.layout, self.centroids) for chunk in chunks]
        )

    def _int_tensor(self, values: Sequence[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        num_heads, num_kv_heads, head_size = model.attention()
        try:
            SlotLayout.from_preset("turboquant_k8v4", head_size)
        except ValueError as error:
            raise InputError(f"its {error}.") from None
        return [{"heads": num_heads, "kv_heads": num_kv_heads, "head_size": head_size}]

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        return shape | {"heads": shape["heads"] // shape["kv_heads"], "kv_heads": 1}

    def default(self) -> Settings:
        return {knob: getattr(self._default_launch(), knob) for knob in self.knobs}

    def _default_launch(self) -> LaunchConfig:
        rows = self.query_len * self.shape["heads"] // self.shape["kv_heads"]
        return default_launch(self.layout.geometry(self.our_cache), rows)

    def draw(self) -> torch.Tensor:
        return self.our_cache.clone()

    def call(
        self, attend: Callable[..., torch.Tensor], kv_cache: torch.Tensor, **options: Any
    ) -> torch.Tensor:
        """Returns what a `paged_attention` function gives for this batch over the cache."""
        return attend(
            self.query,
            kv_cache,
            self.block_table,
            self.query_start_loc,
            self.seq_lens,
            layout=self.layout,
            centroids=self.centroids,
            scale=self.scale,
            **options,
        )

    def run(self, inputs: torch.Tensor, settings: Settings) -> torch.Tensor:
        knobs = {knob: int(value) for knob, value in settings.items()}
        launch = replace(self._default_launch(), **knobs)
        return self.call(
            attention.paged_attention, inputs, max_query_len=self.query_len, launch=launch
        )

    def reference(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.call(reference.paged_attention, self.stock_cache)

    def _num_slots_read(self) -> int:
        return int(self.num_reqs * self.seq_len * self.shape["kv_heads"])

    def bytes_read(self) -> int:
        return self._num_slots_read() * self.layout.slot_size

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        return {"stock": self.stock, "FlashAttention, BF16 cache": self.flash_attention}

    def stock(self) -> Rival:
        """Returns stock's decode kernel over the same codes in stock's slots."""
        from vllm.v1.attention.ops.triton_turboquant_decode import (
            triton_turboquant_decode_attention,
        )

        # One launch for all tokens, which is more than stock's backend does for several requests.
        layout = self.layout
        block_table = self.block_table.repeat_interleave(self.query_len, 0)
        causal_lens = list(range(self.seq_len - self.query_len + 1, self.seq_len + 1))
        seq_lens = self._int_tensor(causal_lens * self.num_reqs)
        rotation = hadamard(layout.head_size).float().to(self.device)

        def run(kv_cache: torch.Tensor) -> torch.Tensor:
            return triton_turboquant_decode_attention(
                query=self.query,
                kv_cache=kv_cache,
                block_table=block_table,
                seq_lens=seq_lens,
                Pi=rotation,
                centroids=self.centroids,
                scale=self.scale,
                mse_bits=layout.key_bits if layout.coded_keys else 0,
                key_packed_size=layout.values_offset,
                value_quant_bits=layout.value_bits,
                key_fp8=not layout.coded_keys,
                norm_correction=layout.coded_keys,
                PiT=rotation,
            )

        return Rival(self.stock_cache.clone, run, self.bytes_read())

    def flash_attention(self) -> Rival:
        """Returns FlashAttention over an uncompressed cache of the same shape."""
        from vllm.v1.attention.backends import fa_utils

        head_size = self.layout.head_size
        fa_version = fa_utils.get_flash_attn_version(head_size=head_size)

        def draw() -> torch.Tensor:
            shape = (2, *self.slots_shape, head_size)
            return torch.randn(shape, device=self.device, dtype=self.dtype)

        def run(kv_cache: torch.Tensor) -> torch.Tensor:
            return fa_utils.flash_attn_varlen_func(
                self.query,
                kv_cache[0],
                kv_cache[1],
                max_seqlen_q=self.query_len,
                cu_seqlens_q=self.query_start_loc,
                max_seqlen_k=self.seq_len,
                seqused_k=self.seq_lens,
                causal=True,
                block_table=self.block_table,
                fa_version=fa_version,
            )

        # A key and a value, of two bytes per element.
        return Rival(draw, run, self._num_slots_read() * head_size * 4)


KERNEL = TurboQuantAttention
