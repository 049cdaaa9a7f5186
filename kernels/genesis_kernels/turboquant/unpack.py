"""Device functions that turn a tile of blocks into the float16 operands of two products.

Triton lays a load out over threads in index order. So each load here runs over a flat index whose
low bits are the lane and the warp that the tensor core wants the data in; all that follows only
renames registers, and nothing unpacked passes through shared memory. With another tile or number
of warps the result is the same, and Triton moves the data.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data. `G` is a `layout.Geometry`.
A `tile` is (the head's first block in page 0, the request's page table, first token, end).
"""

import triton
import triton.language as tl

from genesis_kernels.turboquant.bits import blend, four, halves, pairs, pick_bytes, word


@triton.jit
def _blocks(tile: tl.tuple, i_block: tl.tensor, G: tl.constexpr, TOKENS: tl.constexpr) -> tl.tensor:
    """Pointers to the tile's blocks. Those past the end point into a page that the request owns."""
    p_head, p_pages, first, end = tile
    ROW: tl.constexpr = G.KV_HEADS * G.BLOCK
    if G.PAGE % TOKENS == 0:
        p_page = p_head + tl.load(p_pages + first // G.PAGE).to(tl.int64) * G.PAGE_STRIDE
        p_blocks = p_page + first % G.PAGE // 16 * ROW + i_block * ROW
    else:
        i_token = tl.minimum(first + 16 * i_block, end - 1)
        i_page = tl.load(p_pages + i_token // G.PAGE).to(tl.int64)
        p_blocks = p_head + i_page * G.PAGE_STRIDE + i_token % G.PAGE // 16 * ROW
    return p_blocks


@triton.jit
def _load_runs(p_runs: tl.tensor, WORDS: tl.constexpr) -> tl.tensor:
    return tl.load(p_runs[:, None] + tl.arange(0, WORDS)[None, :])


@triton.jit
def operand_order(b_tile: tl.tensor, RUN: tl.constexpr, HELD: tl.constexpr) -> tl.tensor:
    """Reorders the last axis from runs of RUN a thread to the tensor core's runs of HELD.

    A product does not care in which order it sums, if both operands have the same one.
    """
    if RUN != HELD:
        b_runs = tl.reshape(
            b_tile, [b_tile.shape[0], b_tile.shape[1] // (4 * RUN), 4, RUN // HELD, HELD]
        )
        b_tile = tl.reshape(tl.permute(b_runs, 0, 1, 3, 2, 4), b_tile.shape)
    return b_tile


@triton.jit
def tile_tokens(i_row: tl.tensor, HELD: tl.constexpr) -> tl.tensor:
    """The token in each row of a tile: the `operand_order` of the values' runs of four."""
    if HELD == 2:
        i_row = (i_row & ~14) | ((i_row & 6) << 1) | ((i_row & 8) >> 2)
    return i_row


@triton.constexpr_function
def key_run(G: tl.constexpr) -> int:
    """Neighbouring key elements that a thread loads: 16 bytes, or 8 from each of three planes."""
    widest = {8: 16, 4: 32, 3: 64}[G.KEY_BITS]
    return int(min(widest, triton.next_power_of_2(G.D) // 4))


@triton.jit
def _key_words(
    tile: tl.tuple, PLANE: tl.constexpr, G: tl.constexpr, TOKENS: tl.constexpr, HELD: tl.constexpr
) -> tl.tensor:
    """One plane of words [TOKENS, words a token]. Padding repeats a token's last words."""
    PER_WORD: tl.constexpr = 32 if G.KEY_BITS == 3 else 32 // G.KEY_BITS
    WORDS: tl.constexpr = triton.next_power_of_2(G.D) // PER_WORD
    LANES: tl.constexpr = min(4, WORDS)
    RUN: tl.constexpr = max(key_run(G) // PER_WORD, 1)
    CHUNKS: tl.constexpr = WORDS // (LANES * RUN)
    BLOCKS: tl.constexpr = TOKENS // 16
    i_flat = tl.arange(0, CHUNKS * TOKENS * LANES)
    i_lane, i_row = i_flat % LANES, i_flat // LANES % 8
    i_block, i_rest = i_flat // (8 * LANES) % BLOCKS, i_flat // (8 * LANES * BLOCKS)
    i_run = i_rest // 2 * LANES + i_lane
    if G.D & (G.D - 1):
        i_run = tl.minimum(i_run, G.D // (PER_WORD * RUN) - 1)
    i_token = PLANE * 16 + tile_tokens(i_rest % 2 * 8 + i_row, HELD)
    p_runs = _blocks(tile, i_block, G, TOKENS) + (i_token * (G.D // PER_WORD) + i_run * RUN)
    b_words = tl.reshape(_load_runs(p_runs, RUN), [CHUNKS, 2, BLOCKS, 8, LANES, RUN])
    return tl.reshape(tl.permute(b_words, 2, 1, 3, 0, 4, 5), [TOKENS, WORDS])


@triton.jit
def _four_centroids(p_centroids: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Four centroids in float16: a register of their low bytes and one of their high bytes."""
    low, high = word(0), word(0)
    for i in tl.static_range(4):
        bits = tl.load(p_centroids + i).to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32)
        low |= (bits & 0xFF) << (8 * i)
        high |= (bits >> 8) << (8 * i)
    return low, high


@triton.jit
def load_codebook(p_centroids: tl.tensor, G: tl.constexpr) -> tl.tuple:
    """Eight centroids in four registers. Of sixteen, the positive ones: a code has a sign bit."""
    if G.KEY_BITS == 8:
        codebook = (word(0),)
    else:
        p_eight = p_centroids + (1 << G.KEY_BITS) - 8
        codebook = _four_centroids(p_eight) + _four_centroids(p_eight + 4)
    return codebook


@triton.jit
def _look_up(b_words: tl.tensor, codebook: tl.tuple, SIGNED: tl.constexpr) -> tl.tensor:
    """The centroid of each nibble's three low bits: eight a word, along three new axes."""
    b_indices, found = b_words & 0x77777777, ()
    for half in tl.static_range(2):
        b_low = pick_bytes(codebook[0], codebook[2], b_indices >> (16 * half))
        b_high = pick_bytes(codebook[1], codebook[3], b_indices >> (16 * half))
        if SIGNED:
            b_high = blend(b_words << (4 * half), b_high, 0x80808080)
        found += (pick_bytes(b_low, b_high, word(0x5140)), pick_bytes(b_low, b_high, word(0x7362)))  # type: ignore[assignment]
    return pairs(four(found[0], found[1], found[2], found[3]))  # type: ignore[misc]


@triton.jit
def _widen_fp8(b_bytes: tl.tensor) -> tl.tensor:
    """Bytes 1 and 3, from e4m3 to 1/256 of that in float16. SM 8.6 has no cast for it."""
    return blend(b_bytes >> 1, b_bytes & word(0x80008000), 0x3F803F80)


@triton.jit
def keys(
    tile: tl.tuple, codebook: tl.tuple, G: tl.constexpr, TOKENS: tl.constexpr, HELD: tl.constexpr
) -> tl.tensor:
    """[TOKENS, D up to a power of two]: each key over its factor, in the order of `tile_tokens`."""
    b_first = _key_words(tile, 0, G, TOKENS, HELD)
    if G.KEY_BITS == 8:
        b_keys = pairs(tl.join(_widen_fp8(b_first), _widen_fp8(b_first << 8)))
    elif G.KEY_BITS == 4:
        b_keys = _look_up(b_first, codebook, True)
    else:
        b_second = _key_words(tile, 1, G, TOKENS, HELD)
        b_third = _key_words(tile, 2, G, TOKENS, HELD)
        # The top bits of three words' nibbles make the nibbles of a fourth.
        b_fourth = blend(b_first >> 3, blend(b_second >> 2, b_third >> 1, 0x22222222), 0x11111111)
        b_keys = _look_up(four(b_first, b_second, b_third, b_fourth), codebook, False)
    return tl.reshape(b_keys, [TOKENS, triton.next_power_of_2(G.D)])


@triton.jit
def token_constants(
    tile: tl.tuple, G: tl.constexpr, TOKENS: tl.constexpr, HELD: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A key is its factor times `keys`; a value, its middle plus its scale times `values`.

    Past the end, where a page may hold anything, they are made harmless.
    """
    i_token = tile_tokens(tl.arange(0, TOKENS), HELD)
    b_live, p_blocks = tile[2] + i_token < tile[3], _blocks(tile, i_token // 16, G, TOKENS)
    b_range = tl.load(p_blocks + G.RANGES_AT + i_token % 16)
    b_scale, b_minimum = halves(tl.where(b_live, b_range, 0))
    # A constant value has a scale of 0, and no logarithm. Any other scale reads it back too.
    b_scale = tl.maximum(b_scale.to(tl.float32), 2.0**-24)
    b_middle = b_minimum.to(tl.float32) + b_scale * (1 << (G.VALUE_BITS - 1))
    if G.KEY_BITS == 8:
        b_factor = tl.full([TOKENS], 256, tl.float32)
    else:
        # As whole words, because only those can be fetched ahead.
        b_two = tl.load(p_blocks + G.FACTORS_AT + i_token % 16 // 2)
        b_own = (b_two >> (i_token % 2 * 16).to(tl.uint32)) & 0xFFFF
        b_factor = (b_own << 12).to(tl.float32, bitcast=True) * 2.0**112
    return b_factor, b_scale, b_middle


@triton.jit
def _centred(b_words: tl.tensor, AT: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """The code at bit AT of each half, less half its range, as two float16 numbers.

    Under the right exponent the code's bits are worth 1, 2, 4 and 8 as they lie.
    """
    b_raised = blend(b_words, word((25 - AT) * 0x04000400), ((1 << BITS) - 1 << AT) * 0x10001)
    return pairs(b_raised) - ((1024 >> AT) + (1 << (BITS - 1)))


@triton.jit
def values(tile: tl.tuple, G: tl.constexpr, TOKENS: tl.constexpr) -> tl.tensor:
    """[D up to a power of two, TOKENS]: centred codes, in the order of `value_columns`."""
    GROUPS: tl.constexpr = triton.next_power_of_2(G.D) // 8
    BLOCKS: tl.constexpr = TOKENS // 16
    # A run is eight columns of four tokens. A word's halves belong to two of those tokens.
    i_flat = tl.arange(0, BLOCKS * GROUPS * 4)
    i_run = i_flat % (GROUPS * 4)
    if G.D & (G.D - 1):
        i_run = tl.minimum(i_run, G.D // 2 - 1)
    p_values = _blocks(tile, i_flat // (GROUPS * 4), G, TOKENS) + G.VALUES_AT
    if G.VALUE_BITS == 4:
        b_words = tl.reshape(_load_runs(p_values + 4 * i_run, 4), [BLOCKS * GROUPS * 4, 2, 2])
        b_low, b_high = tl.split(b_words)
        b_first = four(
            _centred(b_low, 0, 4),
            _centred(b_low, 4, 4),
            _centred(b_low >> 8, 0, 4),
            _centred(b_low >> 8, 4, 4),
        )
        b_second = four(
            _centred(b_high, 0, 4),
            _centred(b_high, 4, 4),
            _centred(b_high >> 8, 0, 4),
            _centred(b_high >> 8, 4, 4),
        )
    else:
        # Of a token's 24 bits, the low 16 lie in one plane and the high 8 in another.
        b_low = _load_runs(p_values + 2 * i_run, 2)
        b_bytes = tl.load(p_values + G.D + i_run)
        b_middle = blend(b_low >> 9, tl.join(b_bytes << 7, b_bytes >> 1), 0x007F007F)
        b_first = four(
            _centred(b_low, 0, 3),
            _centred(b_low, 3, 3),
            _centred(b_low, 6, 3),
            _centred(b_middle, 0, 3),
        )
        b_second = four(
            _centred(b_middle, 3, 3),
            _centred(b_middle, 6, 3),
            _centred(b_middle >> 9, 0, 3),
            _centred(b_middle >> 9, 3, 3),
        )
    # Block, group / 8, group % 8, run, token in it; then the column's bits 1, 0 and 2.
    b_codes = tl.reshape(tl.join(b_first, b_second), [BLOCKS, GROUPS // 8, 8, 16, 2, 2, 2])
    return tl.reshape(tl.permute(b_codes, 6, 4, 1, 5, 2, 0, 3), [8 * GROUPS, TOKENS])


@triton.jit
def value_columns(i_row: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """The element of a value that each row of `values` holds. D or more means padding."""
    QUARTER: tl.constexpr = triton.next_power_of_2(D) // 4
    i_group = i_row % QUARTER // 16 * 8 + i_row % 8
    return 8 * i_group + i_row // QUARTER * 2 + i_row // 8 % 2
