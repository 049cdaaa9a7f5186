"""Makes our attention over stock's pages tunable. Tables are tuned for one request."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

import torch

from genesis_kernels.attention import reference, split
from genesis_kernels.attention.batch import Batch, Scoring
from genesis_kernels.attention.geometry import check_head_size
from genesis_kernels.attention.launch import LaunchConfig, default_launch
from genesis_kernels.attention.pages import ELEMENT_TYPES, Pages
from genesis_kernels.attention.samples import random_pages
from genesis_lab.catalogue.kernel import Kernel, Knob, Rival, Settings, Shape
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError
from genesis_lab.patches.attention.paged import _rivals

BLOCK_SIZE = 16


class PagedAttention(Kernel):
    name = "attention"
    knobs: ClassVar[Mapping[str, Knob]] = {
        "tile_tokens": Knob((16, 32, 64, 128), grid=(32, 64, 128)),
        "max_rows": Knob((8, 16, 24, 32, 48, 64), grid=(24, 32, 48)),
        "warps": Knob((1, 2, 4, 8), grid=(2, 4, 8)),
        "prefetch": Knob((0, 1, 2)),
        "programs_per_multiprocessor": Knob((1, 2, 3, 4, 6, 8), grid=(1, 2, 3)),
    }
    patches = ("GL3",)
    formats = tuple(ELEMENT_TYPES)
    contexts = (4096, 32768, 131072)

    def __init__(
        self, shape: Shape, context: int | None, device: str, num_reqs: int = 1, window: int = 0
    ) -> None:
        super().__init__(shape, context, device)
        assert context is not None
        cache_format, head_size, query_len = shape["format"], shape["head_size"], shape["rows"]
        if (device, cache_format) == ("cpu", "bfloat16"):
            cache_format = "float16"  # The interpreter has no products in bfloat16.
        self.scoring = Scoring(head_size**-0.5, window=window)
        # Three short, so that every check sees a partial tile.
        self.seq_len = context - 3
        num_blocks = num_reqs * math.ceil(context / BLOCK_SIZE)
        blocks_shape = num_blocks, BLOCK_SIZE, shape["kv_heads"]
        self.pages = random_pages(cache_format, blocks_shape, head_size, device)
        is_half = device == "cpu" or cache_format == "float16"
        query = torch.randn(num_reqs * query_len, shape["heads"], head_size, device=device)
        self.query = query.to(torch.float16 if is_half else torch.bfloat16)
        self.batch = Batch(
            block_table=torch.randperm(num_blocks).int().view(num_reqs, -1).to(device),
            query_start_loc=torch.arange(num_reqs + 1, device=device).int() * query_len,
            seq_lens=torch.full((num_reqs,), self.seq_len, device=device).int(),
            max_query_len=query_len,
        )

    @classmethod
    def shapes(cls, model: ModelShape) -> list[Shape]:
        shapes = []
        for heads, kv_heads, head_size in dict.fromkeys(map(model.attention, (False, True))):
            try:
                check_head_size(head_size)
            except ValueError as error:
                raise InputError(f"its {error}.") from None
            shapes.append({"heads": heads, "kv_heads": kv_heads, "head_size": head_size})
        return shapes

    @classmethod
    def miniature(cls, shape: Shape) -> Shape:
        return shape | {"heads": shape["heads"] // shape["kv_heads"], "kv_heads": 1}

    def default(self) -> Settings:
        rows = self.shape["rows"] * self.shape["heads"] // self.shape["kv_heads"]
        launch = default_launch(self.pages.geometry, rows)
        return {knob: getattr(launch, knob) for knob in self.knobs}

    def draw(self) -> Pages:
        return replace(self.pages, data=self.pages.data.clone())

    def run(self, inputs: Pages, settings: Settings) -> torch.Tensor:
        launch = LaunchConfig(stages=1, **{knob: int(value) for knob, value in settings.items()})
        return split.paged_attention(self.query, inputs, self.batch, self.scoring, launch=launch)

    def reference(self, inputs: Pages) -> torch.Tensor:
        return reference.paged_attention(self.query, self.pages, self.batch, self.scoring)

    def bytes_read(self) -> int:
        tokens = min(self.seq_len, self.scoring.tokens_back + self.batch.max_query_len - 1)
        return int(len(self.batch.seq_lens) * tokens * self.pages.data[0, :, 0].nbytes)

    def rivals(self) -> dict[str, Callable[[], Rival]]:
        return {name: functools.partial(self.rival, name) for name in _rivals.available(self.pages)}

    def rival(self, name: str) -> Rival:
        """Returns one of the kernels that vLLM installs, over the same pages."""
        run = _rivals.BY_NAME[name](self.query, self.pages, self.batch, self.scoring)
        return Rival(self.draw, run, self.bytes_read())


KERNEL = PagedAttention
