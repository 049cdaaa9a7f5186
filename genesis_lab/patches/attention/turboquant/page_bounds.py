"""PN14 and P13: keep every address that stock's decode kernel forms inside the page table."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around_launch
from genesis_lab.patches.attention.turboquant import _layers

# The widest that P18b can make it.
WIDEST_TILE = 256
TABLE_AT, TABLE_STRIDE_AT = 2, 11


def install(_: Mapping[str, Any]) -> None:
    import torch
    from vllm.v1.attention.ops import triton_turboquant_decode

    @around_launch(triton_turboquant_decode, "_tq_decode_stage1")
    def launch(stock: Callable[..., Any], *args: Any, **constants: Any) -> Any:
        spare_pages = -(-WIDEST_TILE // constants["BLOCK_SIZE"])
        table, changed = torch.nn.functional.pad(args[TABLE_AT], (0, spare_pages)), list(args)
        changed[TABLE_AT], changed[TABLE_STRIDE_AT] = table, table.stride(0)
        engagement.count("PN14")
        return stock(*changed, **constants)


PN14 = Patch(
    id="PN14",
    name="tq-decode-index-clamp",
    flag="GENESIS_ENABLE_PN14_TQ_DECODE_OOB_CLAMP",
    purpose=(
        "When a request fills its row of the page table, the masked lanes of stock's last tile "
        "point past that row, which can trip a bounds check. This gives them entries of their "
        "own that name page zero, for one small copy a call. The kernel of P40 and P67 stays "
        "inside the row by itself."
    ),
    applies_when="stock's kernel reads a TurboQuant cache",
    applies=lambda engine: engine.turboquant,
    why_inapplicable=_layers.why_stock_kernel_is_unused,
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
