"""Device functions that unpack a tile of a TurboQuant cache into the operands of two products.

Each load is in the tensor core's order: see `operands`.

A `tile` is a tuple of a pointer to the KV head's first sub-block in block 0, a pointer to the
request's row of the block table, the tile's first token, and the end of the tokens to read.
"""

# Triton has no lists, so tuples grow and change their type.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from genesis_kernels.attention.bits import (
    as_half2,
    join_four,
    permute_bytes,
    select_bits,
    split_half2,
    uint32,
)
from genesis_kernels.attention.operands import load_runs, token_offsets


@triton.jit
def _sub_block_pointers(
    tile: tl.tuple, o_sub_block: tl.tensor, CACHE: tl.constexpr, TILE_TOKENS: tl.constexpr
) -> tl.tensor:
    """Returns pointers to the tile's sub-blocks.

    Those past the end point into a block that the request owns.
    """
    p_head, p_block_table, tile_start, end = tile
    STRIDE: tl.constexpr = CACHE.NUM_KV_HEADS * CACHE.HEAD_STRIDE
    if CACHE.BLOCK_SIZE % TILE_TOKENS == 0:
        p_block = (
            p_head
            + tl.load(p_block_table + tile_start // CACHE.BLOCK_SIZE).to(tl.int64)
            * CACHE.BLOCK_STRIDE
        )
        p_sub_blocks = p_block + tile_start % CACHE.BLOCK_SIZE // 16 * STRIDE + o_sub_block * STRIDE
    else:
        o_token = tl.minimum(tile_start + 16 * o_sub_block, end - 1)
        o_block = tl.load(p_block_table + o_token // CACHE.BLOCK_SIZE).to(tl.int64)
        p_sub_blocks = (
            p_head + o_block * CACHE.BLOCK_STRIDE + o_token % CACHE.BLOCK_SIZE // 16 * STRIDE
        )
    return p_sub_blocks


@triton.constexpr_function
def key_run_length(CACHE: tl.constexpr) -> int:
    """Returns the key elements in a thread's run: 16 bytes, or 8 from each of three planes."""
    widest = {8: 16, 4: 32, 3: 64}[CACHE.KEY_BITS]
    return int(min(widest, triton.next_power_of_2(CACHE.D) // 4))


@triton.jit
def _load_key_plane(
    tile: tl.tuple,
    PLANE: tl.constexpr,
    CACHE: tl.constexpr,
    TILE_TOKENS: tl.constexpr,
    K_WIDTH: tl.constexpr,
) -> tl.tensor:
    """Returns one plane, [TILE_TOKENS, words per token]. Padding repeats a token's last words."""
    PER_WORD: tl.constexpr = 32 if CACHE.KEY_BITS == 3 else 32 // CACHE.KEY_BITS
    WORDS: tl.constexpr = triton.next_power_of_2(CACHE.D) // PER_WORD
    LANES: tl.constexpr = min(4, WORDS)
    RUN: tl.constexpr = max(key_run_length(CACHE) // PER_WORD, 1)
    CHUNKS: tl.constexpr = WORDS // (LANES * RUN)
    SUB_BLOCKS: tl.constexpr = TILE_TOKENS // 16
    o_flat = tl.arange(0, CHUNKS * TILE_TOKENS * LANES)
    o_lane = o_flat % LANES
    o_row = o_flat // LANES % 8
    o_sub_block = o_flat // (8 * LANES) % SUB_BLOCKS
    o_rest = o_flat // (8 * LANES * SUB_BLOCKS)
    o_run = o_rest // 2 * LANES + o_lane
    if CACHE.D & (CACHE.D - 1):
        o_run = tl.minimum(o_run, CACHE.D // (PER_WORD * RUN) - 1)
    o_token = PLANE * 16 + token_offsets(o_rest % 2 * 8 + o_row, K_WIDTH)
    p_runs = _sub_block_pointers(tile, o_sub_block, CACHE, TILE_TOKENS) + (
        o_token * (CACHE.D // PER_WORD) + o_run * RUN
    )
    b_words = tl.reshape(load_runs(p_runs, RUN), [CHUNKS, 2, SUB_BLOCKS, 8, LANES, RUN])
    return tl.reshape(tl.permute(b_words, 2, 1, 3, 0, 4, 5), [TILE_TOKENS, WORDS])


@triton.jit
def _load_four_centroids(p_centroids: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns four float16 centroids as a register of low bytes and a register of high bytes."""
    low = uint32(0)
    high = uint32(0)
    for i in tl.static_range(4):
        bits = tl.load(p_centroids + i).to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32)
        low |= (bits & 0xFF) << (8 * i)
        high |= (bits >> 8) << (8 * i)
    return low, high


@triton.jit
def load_codebook(p_centroids: tl.tensor, CACHE: tl.constexpr) -> tl.tuple:
    """Returns eight centroids in four registers.

    Of sixteen centroids these are the positive ones, because a 4-bit code has a sign bit.
    """
    if CACHE.KEY_BITS == 8:
        codebook = (uint32(0),)
    else:
        p_eight = p_centroids + (1 << CACHE.KEY_BITS) - 8
        codebook = _load_four_centroids(p_eight) + _load_four_centroids(p_eight + 4)
    return codebook


@triton.jit
def _look_up_centroids(b_words: tl.tensor, codebook: tl.tuple, SIGNED: tl.constexpr) -> tl.tensor:
    """Returns the centroid of each nibble's three low bits: eight per word, on three new axes."""
    b_indices = b_words & 0x77777777
    pairs = ()
    for half in tl.static_range(2):
        b_low = permute_bytes(codebook[0], codebook[2], b_indices >> (16 * half))
        b_high = permute_bytes(codebook[1], codebook[3], b_indices >> (16 * half))
        if SIGNED:
            b_high = select_bits(b_words << (4 * half), b_high, 0x80808080)
        b_first_pair = permute_bytes(b_low, b_high, uint32(0x5140))
        b_second_pair = permute_bytes(b_low, b_high, uint32(0x7362))
        pairs += (b_first_pair, b_second_pair)
    return as_half2(join_four(pairs[0], pairs[1], pairs[2], pairs[3]))  # type: ignore[misc]


@triton.jit
def _widen_fp8(b_bytes: tl.tensor) -> tl.tensor:
    """Returns the e4m3 bytes 1 and 3 in float16, divided by 256. SM 8.6 has no cast for it."""
    return select_bits(b_bytes >> 1, b_bytes & uint32(0x80008000), 0x3F803F80)


@triton.jit
def load_key_words(
    tile: tl.tuple, CACHE: tl.constexpr, TILE_TOKENS: tl.constexpr, K_WIDTH: tl.constexpr
) -> tl.tuple:
    """Returns the planes for `keys`."""
    planes = ()
    for plane in tl.static_range(3 if CACHE.KEY_BITS == 3 else 1):
        planes += (_load_key_plane(tile, plane, CACHE, TILE_TOKENS, K_WIDTH),)
    return planes


@triton.jit
def keys(planes: tl.tuple, codebook: tl.tuple, CACHE: tl.constexpr) -> tl.tensor:
    """Returns each key divided by its factor, in the order of `token_offsets`.

    The shape is [TILE_TOKENS, D rounded up to a power of two].
    """
    b_first = planes[0]
    if CACHE.KEY_BITS == 8:
        b_keys = as_half2(tl.join(_widen_fp8(b_first), _widen_fp8(b_first << 8)))
    elif CACHE.KEY_BITS == 4:
        b_keys = _look_up_centroids(b_first, codebook, True)
    else:
        _, b_second, b_third = planes
        # The top bits of three words' nibbles make the nibbles of a fourth.
        b_fourth = select_bits(
            b_first >> 3, select_bits(b_second >> 2, b_third >> 1, 0x22222222), 0x11111111
        )
        b_keys = _look_up_centroids(
            join_four(b_first, b_second, b_third, b_fourth), codebook, False
        )
    return tl.reshape(b_keys, [b_first.shape[0], triton.next_power_of_2(CACHE.D)])


@triton.jit
def load_scale_words(
    tile: tl.tuple, CACHE: tl.constexpr, TILE_TOKENS: tl.constexpr, K_WIDTH: tl.constexpr
) -> tl.tuple:
    """Returns the tokens left from the tile's start, and the words for `token_scales`."""
    o_token = token_offsets(tl.arange(0, TILE_TOKENS), K_WIDTH)
    p_sub_blocks = _sub_block_pointers(tile, o_token // 16, CACHE, TILE_TOKENS)
    words = tile[3] - tile[2], tl.load(p_sub_blocks + CACHE.RANGES_OFFSET + o_token % 16)
    if CACHE.KEY_BITS != 8:
        # As whole words, because only those can be fetched ahead.
        words += (tl.load(p_sub_blocks + CACHE.FACTORS_OFFSET + o_token % 16 // 2),)
    return words


@triton.jit
def token_scales(
    words: tl.tuple, CACHE: tl.constexpr, K_WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns each token's key factor, value scale and value midpoint.

    A key is its factor times `keys`. A value is its midpoint plus its scale times `value_codes`.
    Past the end, where a block may hold anything, they are made harmless.
    """
    num_tokens, b_range = words[0], words[1]
    o_token = token_offsets(tl.arange(0, b_range.shape[0]), K_WIDTH)
    b_scale, b_minimum = split_half2(tl.where(o_token < num_tokens, b_range, 0))
    # A constant value has a scale of 0, and no logarithm. Any other scale reads it back too.
    b_scale = tl.maximum(b_scale.to(tl.float32), 2.0**-24)
    b_midpoint = b_minimum.to(tl.float32) + b_scale * (1 << (CACHE.VALUE_BITS - 1))
    if CACHE.KEY_BITS == 8:
        b_factor = tl.full(b_range.shape, 256, tl.float32)
    else:
        b_factor_bits = (words[2] >> (o_token % 2 * 16).to(tl.uint32)) & 0xFFFF
        b_factor = (b_factor_bits << 12).to(tl.float32, bitcast=True) * 2.0**112
    return b_factor, b_scale, b_midpoint


@triton.jit
def _centred_codes(b_words: tl.tensor, SHIFT: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Returns the code at bit SHIFT of each half word, less half its range, as two float16s.

    Under the right exponent the code's bits are worth 1, 2, 4 and 8 where they lie.
    """
    b_biased = select_bits(
        b_words, uint32((25 - SHIFT) * 0x04000400), ((1 << BITS) - 1 << SHIFT) * 0x10001
    )
    return as_half2(b_biased) - ((1024 >> SHIFT) + (1 << (BITS - 1)))


@triton.jit
def load_value_words(tile: tl.tuple, CACHE: tl.constexpr, TILE_TOKENS: tl.constexpr) -> tl.tuple:
    """Returns the planes for `value_codes`."""
    GROUPS: tl.constexpr = triton.next_power_of_2(CACHE.D) // 8
    SUB_BLOCKS: tl.constexpr = TILE_TOKENS // 16
    # A run is eight columns of four tokens. A word's halves belong to two of those tokens.
    o_flat = tl.arange(0, SUB_BLOCKS * GROUPS * 4)
    o_run = o_flat % (GROUPS * 4)
    if CACHE.D & (CACHE.D - 1):
        o_run = tl.minimum(o_run, CACHE.D // 2 - 1)
    p_values = (
        _sub_block_pointers(tile, o_flat // (GROUPS * 4), CACHE, TILE_TOKENS) + CACHE.VALUES_OFFSET
    )
    if CACHE.VALUE_BITS == 4:
        planes = (load_runs(p_values + 4 * o_run, 4),)
    else:
        # Of a token's 24 bits, the low 16 lie in one plane and the high 8 in another.
        planes = load_runs(p_values + 2 * o_run, 2), tl.load(p_values + CACHE.D + o_run)
    return planes


@triton.jit
def value_codes(planes: tl.tuple, CACHE: tl.constexpr, TILE_TOKENS: tl.constexpr) -> tl.tensor:
    """Returns the values' centred codes, in an order of columns that `to_columns` undoes.

    The shape is [D rounded up to a power of two, TILE_TOKENS].
    """
    GROUPS: tl.constexpr = triton.next_power_of_2(CACHE.D) // 8
    SUB_BLOCKS: tl.constexpr = TILE_TOKENS // 16
    if CACHE.VALUE_BITS == 4:
        b_words = tl.reshape(planes[0], [SUB_BLOCKS * GROUPS * 4, 2, 2])
        b_low, b_high = tl.split(b_words)
        b_first = join_four(
            _centred_codes(b_low, 0, 4),
            _centred_codes(b_low, 4, 4),
            _centred_codes(b_low >> 8, 0, 4),
            _centred_codes(b_low >> 8, 4, 4),
        )
        b_second = join_four(
            _centred_codes(b_high, 0, 4),
            _centred_codes(b_high, 4, 4),
            _centred_codes(b_high >> 8, 0, 4),
            _centred_codes(b_high >> 8, 4, 4),
        )
    else:
        b_low, b_bytes = planes
        b_middle = select_bits(b_low >> 9, tl.join(b_bytes << 7, b_bytes >> 1), 0x007F007F)
        b_first = join_four(
            _centred_codes(b_low, 0, 3),
            _centred_codes(b_low, 3, 3),
            _centred_codes(b_low, 6, 3),
            _centred_codes(b_middle, 0, 3),
        )
        b_second = join_four(
            _centred_codes(b_middle, 3, 3),
            _centred_codes(b_middle, 6, 3),
            _centred_codes(b_middle >> 9, 0, 3),
            _centred_codes(b_middle >> 9, 3, 3),
        )
    # The axes: sub-block, group / 8, group % 8, run, token in it; the column's bits 1, 0 and 2.
    b_codes = tl.reshape(tl.join(b_first, b_second), [SUB_BLOCKS, GROUPS // 8, 8, 16, 2, 2, 2])
    return tl.reshape(tl.permute(b_codes, 6, 4, 1, 5, 2, 0, 3), [8 * GROUPS, TILE_TOKENS])


@triton.jit
def to_columns(b_tile: tl.tensor) -> tl.tensor:
    """Transposes a tile whose rows are those of `value_codes`, and puts them in order."""
    PADDED_D: tl.constexpr = b_tile.shape[0]
    b_axes = tl.reshape(b_tile, [4, PADDED_D // 64, 2, 8, b_tile.shape[1]])
    return tl.reshape(tl.permute(b_axes, 4, 1, 3, 0, 2), [b_tile.shape[1], PADDED_D])
