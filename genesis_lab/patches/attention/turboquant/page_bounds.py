"""PN14 and P13: keep every address that stock's decode kernel forms inside the block table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around_launch
from genesis_lab.patches.attention.turboquant import _layers

# The widest tile that P18b can set.
MAX_TILE_TOKENS = 256
# It follows the query's two strides and the cache's three.
BLOCK_TABLE_STRIDE_INDEX = 5


def install(_: Mapping[str, Any]) -> None:
    import torch
    from vllm.v1.attention.ops import triton_turboquant_decode

    @around_launch(triton_turboquant_decode, "_tq_decode_stage1")
    def pad_block_table(
        stock: Callable[..., Any],
        query: torch.Tensor,
        kv_cache: torch.Tensor,
        block_table: torch.Tensor,
        seq_lens: torch.Tensor,
        centroids: torch.Tensor,
        partial_out: torch.Tensor,
        *strides: int,
        **constexprs: Any,
    ) -> Any:
        spare_blocks = math.ceil(MAX_TILE_TOKENS / constexprs["BLOCK_SIZE"])
        padded_table = torch.nn.functional.pad(block_table, (0, spare_blocks))
        new_strides = list(strides)
        new_strides[BLOCK_TABLE_STRIDE_INDEX] = padded_table.stride(0)
        engagement.count("PN14")
        return stock(
            query,
            kv_cache,
            padded_table,
            seq_lens,
            centroids,
            partial_out,
            *new_strides,
            **constexprs,
        )


PN14 = Patch(
    id="PN14",
    name="tq-decode-index-clamp",
    flag="GENESIS_ENABLE_PN14_TQ_DECODE_OOB_CLAMP",
    purpose=(
        "When a request fills its row of the block table, the masked lanes of stock's last tile "
        "point past that row, which can trip a bounds check. This gives them entries of their "
        "own that name block zero, for one small copy per call. The kernel of P40 and P67 stays "
        "inside the row by itself."
    ),
    applies_when="stock's kernel reads a TurboQuant cache",
    applies=lambda engine: engine.turboquant,
    why_inapplicable=_layers.stock_kernel_unused_reason,
    install=install,
    counts="launches of stock's decode kernel",
    depends_on=("vllm.v1.attention.ops.triton_turboquant_decode:_tq_decode_stage1",),
    credit="Genesis; vllm#40074",
)

P13 = replace(
    PN14,
    id="P13",
    name="tq-decode-index-clamp-early",
    flag="GENESIS_ENABLE_P13",
    purpose="The older id of PN14.",
    alias_of="PN14",
)

PATCHES = (PN14, P13)
