"""The loader that `programs.attend_split` sees, which hands each call to its format's own.

A `fetch_` function starts the loads, and its `unpack_` function waits for them.
"""

# Triton has no lists, so tuples grow and change their type.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from genesis_kernels.attention import stock_tiles, turboquant_tiles
from genesis_kernels.attention.operands import to_operand_order


@triton.jit
def to_key_order(b_tile: tl.tensor, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Puts the columns of queries or keys in the order of the first product."""
    if CACHE.FORMAT == "turboquant":
        RUN: tl.constexpr = turboquant_tiles.key_run_length(CACHE)
    else:
        RUN: tl.constexpr = stock_tiles.key_run_length(CACHE)  # type: ignore[no-redef]
    return to_operand_order(b_tile, RUN, TILE.K_WIDTH)


@triton.jit
def load_constants(
    p_key_table: tl.tensor, p_value_scale: tl.tensor, CACHE: tl.constexpr
) -> tuple[tl.tuple, tl.tensor, tl.tensor]:
    """Returns the codebook, and what every unpacked key and value is to be multiplied by.

    p_key_table: TurboQuant's centroids, or the scale of FP8 keys
    """
    codebook = (0,)
    key_scale = 1.0
    value_scale = 1.0
    if CACHE.FORMAT == "turboquant":
        codebook = turboquant_tiles.load_codebook(p_key_table, CACHE)
    elif p_value_scale is not None:
        FACTOR: tl.constexpr = stock_tiles.E4M3_FACTOR if CACHE.FORMAT == "fp8_e4m3" else 1.0
        key_scale = tl.load(p_key_table) * FACTOR
        value_scale = tl.load(p_value_scale) * FACTOR
    return codebook, key_scale, value_scale


@triton.jit
def locate(
    span: tl.tuple, tile_start: tl.tensor, CACHE: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Returns the tile that starts at a token. See `stock_tiles.locate` for the span."""
    if CACHE.FORMAT == "turboquant":
        p_head, p_block_table, _, end = span
        if TILE.PREFETCH:
            tile_start = tl.minimum(tile_start, (end - 1) // TILE.TOKENS * TILE.TOKENS)
        tile = p_head, p_block_table, tile_start, end
    else:
        tile = stock_tiles.locate(span, tile_start, CACHE, TILE)
    return tile


@triton.jit
def fetch_keys(tile: tl.tuple, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Starts to load the keys, and the tokens' scales."""
    if CACHE.FORMAT == "turboquant":
        scale_words = turboquant_tiles.load_scale_words(tile, CACHE, TILE.TOKENS, TILE.K_WIDTH)
        fetched = (
            turboquant_tiles.load_key_words(tile, CACHE, TILE.TOKENS, TILE.K_WIDTH),
            scale_words,
        )
    else:
        fetched = (stock_tiles.load_key_words(tile, CACHE, TILE),)
        if CACHE.FORMAT == "int8_per_token_head":
            fetched += stock_tiles.load_token_scales(tile, CACHE, TILE)
    return fetched


@triton.jit
def unpack_keys(
    fetched: tl.tuple, codebook: tl.tuple, CACHE: tl.constexpr, TILE: tl.constexpr
) -> tuple[tl.tensor, tl.tuple]:
    """Returns the first product's operand, and each token's (key scale, value scale, midpoint).

    A format has as many of the three as it needs.
    """
    if CACHE.FORMAT == "turboquant":
        scales = turboquant_tiles.token_scales(fetched[1], CACHE, TILE.K_WIDTH)
        b_keys = turboquant_tiles.keys(fetched[0], codebook, CACHE)
    else:
        scales = fetched[1:]
        b_keys = stock_tiles.widen_keys(fetched[0], CACHE, TILE)
    return to_key_order(b_keys, CACHE, TILE), scales


@triton.jit
def fetch_values(tile: tl.tuple, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Starts to load the values."""
    if CACHE.FORMAT == "turboquant":
        fetched = turboquant_tiles.load_value_words(tile, CACHE, TILE.TOKENS)
    else:
        fetched = stock_tiles.load_value_words(tile, CACHE, TILE)
    return fetched


@triton.jit
def unpack_values(fetched: tl.tuple, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Returns the second product's operand, [TILE.PADDED_D, TILE.TOKENS]."""
    if CACHE.FORMAT == "turboquant":
        b_values = turboquant_tiles.value_codes(fetched, CACHE, TILE.TOKENS)
    else:
        b_values = stock_tiles.widen_values(fetched, CACHE, TILE)
    return to_operand_order(b_values, 4, TILE.K_WIDTH)


@triton.jit
def to_columns(b_tile: tl.tensor, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Returns the second product's result as [rows, TILE.PADDED_D], with its columns in order."""
    if CACHE.FORMAT == "turboquant":
        b_rows = turboquant_tiles.to_columns(b_tile)
    else:
        b_rows = stock_tiles.to_columns(b_tile, CACHE, TILE)
    return b_rows
