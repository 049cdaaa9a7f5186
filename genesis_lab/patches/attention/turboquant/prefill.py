"""P38, P26, P101 and PN31: continued prefill whose scratch does not grow with the context."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number
from genesis_lab.catalogue.traffic import needs_cached_tokens
from genesis_lab.patches.attention.turboquant import _parts
from genesis_lab.patches.attention.turboquant.decode import STOCK_BACKEND

# A window is whole blocks, and no block is larger.
MAX_BLOCK_SIZE = 128
WINDOW = Tunable(
    "GENESIS_P38_WINDOW_MIB",
    "64",
    "the memory for one window of unpacked keys and values",
    number(float, 0, 4096),
)
DIRECT_ROWS = Tunable(
    "GENESIS_P38_DIRECT_ROWS",
    "128",
    "the most new tokens for which a request reads the compressed cache directly",
    number(int, 0, 1024),
)


def window_tokens(
    num_kv_heads: int, head_size: int, max_model_len: int, tunables: Mapping[str, Any]
) -> int:
    """Returns how many tokens of the prefix one window holds."""
    # A key and a value, of two bytes per element.
    bytes_per_block = 4 * num_kv_heads * head_size * MAX_BLOCK_SIZE
    num_blocks = max(int(tunables[WINDOW.variable] * 2**20) // bytes_per_block, 1)
    return MAX_BLOCK_SIZE * min(num_blocks, math.ceil(max_model_len / MAX_BLOCK_SIZE))


def install(tunables: Mapping[str, Any]) -> None:
    from genesis_lab.patches.attention.turboquant._continued_prefill import WindowedPrefill

    window = functools.partial(window_tokens, tunables=tunables)
    _parts.installed.register_prefill(WindowedPrefill(tunables[DIRECT_ROWS.variable], window))


P38 = Patch(
    id="P38",
    name="tq-continuation-workspace",
    flag="GENESIS_ENABLE_P38",
    purpose=(
        "To go on with a long prompt, stock unpacks all of it in every layer, into memory that "
        "its cache sizing never saw, so a server that booted dies. This attends over one window "
        "at a time in a fixed scratch, and drops stock's reservation for the whole context."
    ),
    applies_when="the cache is TurboQuant, and a prompt goes on from cached tokens",
    applies=lambda engine: engine.turboquant,
    why_unreached=needs_cached_tokens,
    install=install,
    counts="times that a layer attended over a request's cached prefix",
    depends_on=(
        f"{STOCK_BACKEND}:TurboQuantMetadataBuilder._reserve_workspace",
        f"{STOCK_BACKEND}:_HAS_FLASH_ATTN",
        "vllm.v1.attention.backends.utils:get_num_attention_heads_from_layers",
        "vllm.v1.worker.workspace:WorkspaceManager.get_simultaneous",
    ),
    credit="Genesis",
    preset="recommended",
    requires=("P40",),
    tunables=(WINDOW, DIRECT_ROWS),
)

PATCHES = (
    P38,
    P38.alias(
        "P26",
        "tq-prefill-output-reuse",
        "GENESIS_ENABLE_P26",
        "In Genesis this kept one buffer for prefill's output. P38 writes into the layer's own.",
    ),
    replace(
        P38.alias(
            "P38B",
            "tq-continuation-compile-hook",
            "GENESIS_ENABLE_P38B_COMPILE_SAFE",
            "In Genesis this made P38 take effect under compilation. Here it needs no help.",
        ),
        status="gone",
    ),
    P38.alias(
        "P101",
        "tq-continuation-slicing",
        "GENESIS_ENABLE_P101",
        "In Genesis this read a long prefix from the compressed cache, in slices. P38 does so "
        "where that is the faster way, which is for few new tokens.",
        "Genesis; vllm#41123",
    ),
    P38.alias(
        "PN31",
        "tq-flash-output-reuse",
        "GENESIS_ENABLE_PN31_FA_VARLEN_PERSISTENT_OUT",
        "In Genesis this kept a FlashAttention result for each shape. P38 has one for all.",
    ),
)
