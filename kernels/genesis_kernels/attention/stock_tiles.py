"""Device functions that load a tile of stock's pages as the operands of two products.

Loading and widening are apart, so that a tile's words can be on their way while the tile before is
multiplied. Each load is in the tensor core's order: see `operands`.

A `tile` is a tuple of a pointer for each 16 tokens, the tile's first token, and the first token and
the end of those that the request has. Outside those a page may hold anything, NaN too.
"""

# Triton has no lists, so tuples grow and change their type.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from genesis_kernels.attention.bits import (
    as_half2,
    join_four,
    mask_and_flip,
    permute_bytes,
    uint32,
)
from genesis_kernels.attention.operands import load_runs, token_offsets

# `_widen` leaves e4m3's exponent under float16's bias, which is 8 more.
E4M3_FACTOR = tl.constexpr(256.0)
# From 1024, which is 0x6400, a float16 counts in ones. So its low byte can be a code plus 128.
INT8_BIAS = tl.constexpr(1024 + 128)


@triton.jit
def locate(
    span: tl.tuple, tile_start: tl.tensor, CACHE: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Returns the tile that starts at a token. Past the end it repeats tokens of the last block.

    span: a pointer to the KV head in block 0, one to the request's row of the block table, and the
        first token and the end of those to read
    """
    p_head, p_block_table, first, end = span
    offsets = ()
    if CACHE.BLOCK_SIZE % TILE.TOKENS == 0:
        i_token = tl.minimum(tile_start, end - 1).to(tl.uint32) // TILE.TOKENS * TILE.TOKENS
        offset = _token_offset(p_block_table, i_token, CACHE)
        for i in tl.static_range(TILE.TOKENS // 16):
            offsets += (offset + i * 16 * CACHE.TOKEN_STRIDE,)
    else:
        for i in tl.static_range(TILE.TOKENS // 16):
            i_token = tl.minimum(tile_start + 16 * i, end - 1).to(tl.uint32) // 16 * 16
            offsets += (_token_offset(p_block_table, i_token, CACHE),)
    return p_head, offsets, tile_start, first, end


@triton.jit
def _token_offset(p_block_table: tl.tensor, i_token: tl.tensor, CACHE: tl.constexpr) -> tl.tensor:
    i_block = tl.load(p_block_table + i_token // CACHE.BLOCK_SIZE).to(tl.int64)
    return i_block * CACHE.BLOCK_STRIDE + i_token % CACHE.BLOCK_SIZE * CACHE.TOKEN_STRIDE


@triton.jit
def _sub_block_pointers(
    tile: tl.tuple, o_sub_block: tl.tensor, CACHE: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    offsets = tile[1]
    b_offsets = tl.broadcast_to(offsets[0], o_sub_block.shape)
    for i in tl.static_range(1, TILE.TOKENS // 16):
        b_offsets = tl.where(o_sub_block == i, offsets[i], b_offsets)
    # Triton 3.8 loses the alignment in a choice, and would load single words.
    ALIGNMENT: tl.constexpr = CACHE.KEY_ALIGNMENT
    return tile[0] + tl.multiple_of(b_offsets, ALIGNMENT)


@triton.jit
def _is_cached(tile: tl.tuple, o_token: tl.tensor) -> tl.tensor:
    _, _, tile_start, first, end = tile
    return (o_token >= first - tile_start) & (o_token < end - tile_start)


@triton.jit
def _widen(
    b_low: tl.tensor, b_high: tl.tensor, LOW: tl.constexpr, HIGH: tl.constexpr, CACHE: tl.constexpr
) -> tl.tensor:
    """Returns element LOW of one word and element HIGH of another, along a new last axis.

    They are in float16, but for a bfloat16 cache. SM 8.6 has no cast from e4m3, and the cast from
    integers is slow, so all of it is done on bits.
    """
    if CACHE.PER_WORD == 2:
        b_pairs = permute_bytes(b_low, b_high, uint32(0x5410 + LOW * 0x22 + HIGH * 0x2200))
        b_elements = as_half2(b_pairs)
        if CACHE.FORMAT == "bfloat16":
            b_elements = b_elements.to(tl.bfloat16, bitcast=True)
    elif CACHE.FORMAT == "fp8_e4m3":
        b_signed = permute_bytes(b_low, b_high, uint32(0xC480 + LOW * 0x11 + HIGH * 0x1100))
        b_elements = as_half2((b_signed << 7) & uint32(0xBF80BF80))
    else:
        b_doubled = permute_bytes(b_low, b_high, uint32(0x4400 + LOW * 0x11 + HIGH * 0x1100))
        if CACHE.FORMAT == "fp8_e5m2":
            b_elements = as_half2(b_doubled & uint32(0xFF00FF00))
        else:
            b_elements = as_half2(mask_and_flip(b_doubled, 0x00FF00FF, 0x64806480)) - INT8_BIAS
    return b_elements


@triton.jit
def _widen_in_order(b_words: tl.tensor, CACHE: tl.constexpr) -> tl.tensor:
    """Returns all elements of [rows, words], as `_widen` gives them."""
    if CACHE.FORMAT == "int8_per_token_head":
        # Within one word, a single flip serves all four codes.
        b_flipped = b_words ^ uint32(0x80808080)
        b_first = as_half2(permute_bytes(b_flipped, uint32(0x64), uint32(0x4140))) - INT8_BIAS
        b_second = as_half2(permute_bytes(b_flipped, uint32(0x64), uint32(0x4342))) - INT8_BIAS
        b_elements = tl.permute(tl.join(b_first, b_second), 0, 1, 3, 2)
    elif CACHE.PER_WORD == 4:
        b_first = _widen(b_words, b_words, 0, 1, CACHE)
        b_second = _widen(b_words, b_words, 2, 3, CACHE)
        b_elements = tl.permute(tl.join(b_first, b_second), 0, 1, 3, 2)
    else:
        b_elements = _widen(b_words, b_words, 0, 1, CACHE)
    return tl.reshape(b_elements, [b_words.shape[0], b_words.shape[1] * CACHE.PER_WORD])


@triton.constexpr_function
def key_run_length(CACHE: tl.constexpr) -> int:
    """Returns the key elements in a thread's run."""
    return int(CACHE.KEY_ALIGNMENT * CACHE.PER_WORD)


@triton.jit
def load_key_words(tile: tl.tuple, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Returns the words for `widen_keys`. Padding repeats a token's last words."""
    RUN: tl.constexpr = CACHE.KEY_ALIGNMENT
    CHUNKS: tl.constexpr = TILE.PADDED_D // (CACHE.PER_WORD * 4 * RUN)
    SUB_BLOCKS: tl.constexpr = TILE.TOKENS // 16
    o_flat = tl.arange(0, CHUNKS * TILE.TOKENS * 4)
    o_rest = o_flat // (32 * SUB_BLOCKS)
    o_run = o_rest // 2 * 4 + o_flat % 4
    if CACHE.D != TILE.PADDED_D:
        o_run = tl.minimum(o_run, CACHE.D // (CACHE.PER_WORD * RUN) - 1)
    o_token = token_offsets(o_rest % 2 * 8 + o_flat // 4 % 8, TILE.K_WIDTH)
    p_sub_blocks = _sub_block_pointers(tile, o_flat // 32 % SUB_BLOCKS, CACHE, TILE)
    return load_runs(p_sub_blocks + (o_token * CACHE.TOKEN_STRIDE + o_run * RUN), RUN)


@triton.jit
def widen_keys(b_words: tl.tensor, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Returns [TILE.TOKENS, TILE.PADDED_D], in the order of `token_offsets`."""
    RUN: tl.constexpr = key_run_length(CACHE)
    CHUNKS: tl.constexpr = TILE.PADDED_D // (4 * RUN)
    b_keys = tl.reshape(_widen_in_order(b_words, CACHE), [CHUNKS, 2, TILE.TOKENS // 16, 8, 4 * RUN])
    return tl.reshape(tl.permute(b_keys, 2, 1, 3, 0, 4), [TILE.TOKENS, TILE.PADDED_D])


@triton.jit
def load_token_scales(
    tile: tl.tuple, CACHE: tl.constexpr, TILE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the scales of each token's INT8 key and value, or 1 where nothing is cached."""
    o_token = token_offsets(tl.arange(0, TILE.TOKENS), TILE.K_WIDTH)
    p_slots = (
        _sub_block_pointers(tile, o_token // 16, CACHE, TILE) + o_token % 16 * CACHE.TOKEN_STRIDE
    )
    p_scales = (p_slots + CACHE.D // 4).to(tl.pointer_type(tl.float32))
    m_token = _is_cached(tile, o_token)
    return tl.load(p_scales, m_token, 1), tl.load(p_scales + CACHE.VALUES_OFFSET, m_token, 1)


@triton.constexpr_function
def value_split(CACHE: tl.constexpr, TILE: tl.constexpr) -> tuple[int, int, int]:
    """Returns how the words of a value are shared: (runs a thread, threads, words a run)."""
    words = TILE.PADDED_D // CACHE.PER_WORD
    threads = min(8 * TILE.WARPS, words)
    run = min(CACHE.VALUE_ALIGNMENT, words // threads)
    return words // (threads * run), threads, run


@triton.jit
def _load_alternate_values(
    tile: tl.tuple, ODD: tl.constexpr, CACHE: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    CHUNKS: tl.constexpr = value_split(CACHE, TILE)[0]
    THREADS: tl.constexpr = value_split(CACHE, TILE)[1]
    RUN: tl.constexpr = value_split(CACHE, TILE)[2]
    o_flat = tl.arange(0, TILE.TOKENS // 2 * CHUNKS * THREADS)
    o_rest = o_flat // (4 * THREADS)
    o_sub_block = o_rest // (2 * CHUNKS)
    o_token = o_flat % 4 * 4 + o_rest % 2 * 2 + ODD
    o_run = o_rest // 2 % CHUNKS * THREADS + o_flat // 4 % THREADS
    if CACHE.D != TILE.PADDED_D:
        o_run = tl.minimum(o_run, CACHE.D // (CACHE.PER_WORD * RUN) - 1)
    p_runs = _sub_block_pointers(tile, o_sub_block, CACHE, TILE) + (
        o_token * CACHE.TOKEN_STRIDE + o_run * RUN + CACHE.VALUES_OFFSET
    )
    if CACHE.FORMAT == "fp8_e4m3" or CACHE.FORMAT == "int8_per_token_head":
        # Any byte widens to a finite number, which a weight of zero removes.
        b_words = load_runs(p_runs, RUN)
    else:
        m_token = _is_cached(tile, o_sub_block * 16 + o_token)
        b_words = tl.load(p_runs[:, None] + tl.arange(0, RUN)[None, :], m_token[:, None], 0)
    return b_words


@triton.jit
def load_value_words(tile: tl.tuple, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Returns the words for `widen_values`: those of the even tokens, and those of the odd ones."""
    b_even = _load_alternate_values(tile, 0, CACHE, TILE)
    return b_even, _load_alternate_values(tile, 1, CACHE, TILE)


@triton.jit
def widen_values(words: tl.tuple, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Returns [TILE.PADDED_D, TILE.TOKENS], in an order of rows that `to_columns` undoes.

    Pairing the elements of two tokens transposes them, at no cost beyond the widening.
    """
    CHUNKS: tl.constexpr = value_split(CACHE, TILE)[0]
    THREADS: tl.constexpr = value_split(CACHE, TILE)[1]
    RUN: tl.constexpr = value_split(CACHE, TILE)[2]
    b_even, b_odd = words
    b_first, b_second = _widen(b_even, b_odd, 0, 0, CACHE), _widen(b_even, b_odd, 1, 1, CACHE)
    if CACHE.PER_WORD == 2:
        b_values = tl.join(b_first, b_second)
    else:
        b_third, b_fourth = _widen(b_even, b_odd, 2, 2, CACHE), _widen(b_even, b_odd, 3, 3, CACHE)
        b_values = join_four(b_first, b_second, b_third, b_fourth)
    # The axes: sub-block, run, pair of tokens, warp, thread across columns, thread across tokens,
    # word in the run, token in the pair, half of the word, element in that half.
    b_values = tl.reshape(
        b_values, [TILE.TOKENS // 16, CHUNKS, 2, THREADS // 8, 8, 4, RUN, 2, CACHE.PER_WORD // 2, 2]
    )
    b_values = tl.permute(b_values, 1, 6, 8, 3, 9, 4, 0, 5, 2, 7)
    return tl.reshape(b_values, [TILE.PADDED_D, TILE.TOKENS])


@triton.jit
def to_columns(b_tile: tl.tensor, CACHE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Transposes a tile whose rows are those of `widen_values`, and puts them in order."""
    CHUNKS: tl.constexpr = value_split(CACHE, TILE)[0]
    THREADS: tl.constexpr = value_split(CACHE, TILE)[1]
    PAIRS: tl.constexpr = value_split(CACHE, TILE)[2] * CACHE.PER_WORD // 2
    b_axes = tl.reshape(b_tile, [CHUNKS, PAIRS, THREADS // 8, 2, 8, b_tile.shape[1]])
    return tl.reshape(tl.permute(b_axes, 5, 0, 2, 4, 1, 3), [b_tile.shape[1], TILE.PADDED_D])
