"""Device functions that turn a tile of slots into float16 keys and values.

A slot is only two-byte aligned, so it is read as 16-bit words. Each thread takes eight elements
at a time and works on 32-bit registers that hold two float16 numbers.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data.
"""

import triton
import triton.language as tl

# The interpreter cannot run PTX, so each inline instruction has a plain twin.
PTX = tl.constexpr(not triton.knobs.runtime.interpret)
LANES = tl.constexpr(8)


@triton.jit
def _pick_bytes(low: tl.tensor, high: tl.tensor, selector: tl.tensor) -> tl.tensor:
    """Four of the eight bytes in (low, high), named by the selector's four low nibbles."""
    if PTX:
        picked = tl.inline_asm_elementwise(
            "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", [low, high, selector], tl.uint32, True, 1
        )
    else:
        eight = low.to(tl.uint64) | (high.to(tl.uint64) << 32)
        picked = 0
        for i in tl.static_range(4):
            byte = (eight >> (((selector >> (4 * i)) & 7) * 8).to(tl.uint64)) & 0xFF
            picked |= byte.to(tl.uint32) << (8 * i)
    return picked


@triton.jit
def _halves(pair: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    low = pair.to(tl.uint16).to(tl.float16, bitcast=True)
    return low, (pair >> 16).to(tl.uint16).to(tl.float16, bitcast=True)


@triton.jit
def _fma_pairs(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    """a * b + c on both float16 numbers of each register, rounded once."""
    if PTX:
        result = tl.inline_asm_elementwise(
            "fma.rn.f16x2 $0, $1, $2, $3;", "=r,r,r,r", [a, b, c], tl.uint32, True, 1
        )
    else:
        result = 0
        for i in tl.static_range(2):
            exact = _halves(a)[i].to(tl.float32) * _halves(b)[i] + _halves(c)[i]
            result |= exact.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32) << (16 * i)
    return result


@triton.jit
def _tile(first: tl.tensor, second: tl.tensor, third: tl.tensor, fourth: tl.tensor) -> tl.tensor:
    """Four [tokens, groups] blocks of pairs, in order, as float16 [tokens, 8 * groups]."""
    pairs = tl.join(tl.join(first, third), tl.join(second, fourth))
    low, high = _halves(pairs)
    return tl.reshape(tl.join(low, high), [first.shape[0], 8 * first.shape[1]])


@triton.jit
def _load_rows(p_words: tl.tensor) -> tl.tensor:
    """Load [tokens, groups] with eight neighbouring threads on each token.

    Left alone, Triton spreads a warp over 32 tokens, and no load coalesces. A flat load fixes
    the order. Eight threads rather than 32 keep the sum over a key to three shuffles.
    """
    TOKENS: tl.constexpr = p_words.shape[0]
    RUNS: tl.constexpr = p_words.shape[1] // LANES
    p_runs = tl.permute(tl.reshape(p_words, [TOKENS, RUNS, LANES]), 1, 0, 2)
    b_runs = tl.reshape(tl.load(tl.ravel(p_runs)), [RUNS, TOKENS, LANES])
    return tl.reshape(tl.permute(b_runs, 1, 0, 2), p_words.shape).to(tl.uint32)


@triton.jit
def _load_codes(p_codes: tl.tensor, BITS: tl.constexpr, D: tl.constexpr) -> tl.tensor:
    """Eight codes a register, from bit 0 up. Above 3-bit codes lies one byte of no meaning."""
    i_byte = _groups(D) * BITS
    p_words = p_codes[:, None] + (i_byte // 2)[None, :]
    b_codes = _load_rows(p_words) | (_load_rows(p_words + 1) << 16)
    if BITS == 3:
        b_codes >>= (i_byte % 2 * 8).to(tl.uint32)[None, :]
    return b_codes


@triton.jit
def _groups(D: tl.constexpr) -> tl.tensor:
    """Indices of a head's groups of eight. Padding up to a power of two repeats the last one."""
    i_group = tl.arange(0, triton.next_power_of_2(D) // 8)
    if D & (D - 1):
        i_group = tl.minimum(i_group, D // 8 - 1)
    return i_group


@triton.jit
def _four_centroids(p_centroids: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Four centroids in float16: a register of their low bytes and one of their high bytes."""
    low, high = _word(0), _word(0)
    for i in tl.static_range(4):
        # Times 8, so that squares stay normal float16 numbers. Keys are renormalised anyway.
        centroid = (tl.load(p_centroids + i) * 8).to(tl.float16)
        bits = centroid.to(tl.uint16, bitcast=True).to(tl.uint32)
        low |= (bits & 0xFF) << (8 * i)
        high |= (bits >> 8) << (8 * i)
    return low, high


@triton.jit
def load_codebook(p_centroids: tl.tensor, KEY_BITS: tl.constexpr) -> tl.tuple:
    codebook = _four_centroids(p_centroids)
    for first in tl.static_range(4, 1 << KEY_BITS, 4):
        codebook += _four_centroids(p_centroids + first)
    return codebook


@triton.jit
def _look_up_four(
    b_codes: tl.tensor, codebook: tl.tuple, KEY_BITS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The centroids of the four low nibbles, as two pairs."""
    b_index = b_codes & 0x7777 if KEY_BITS == 4 else b_codes
    b_low = _pick_bytes(codebook[0], codebook[2], b_index)
    b_high = _pick_bytes(codebook[1], codebook[3], b_index)
    if KEY_BITS == 4:
        # One pick reaches eight entries, so a code's top bit chooses between two picks.
        b_choice = ((b_codes >> 1) & 0x4444) | 0x3210
        b_low = _pick_bytes(b_low, _pick_bytes(codebook[4], codebook[6], b_index), b_choice)
        b_high = _pick_bytes(b_high, _pick_bytes(codebook[5], codebook[7], b_index), b_choice)
    return _pick_bytes(b_low, b_high, _word(0x5140)), _pick_bytes(b_low, b_high, _word(0x7362))


@triton.jit
def _word(VALUE: tl.constexpr) -> tl.tensor:
    return tl.full([], VALUE, tl.uint32)


@triton.jit
def coded_keys(
    p_keys: tl.tensor, codebook: tl.tuple, KEY_BITS: tl.constexpr, D: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The centroid of every code [tokens, D], and each token's sum of their squares."""
    b_codes = _load_codes(p_keys, KEY_BITS, D)
    if KEY_BITS == 3:
        # Widen fields to nibbles by moving the upper half of each 24, 12 and 6 bits.
        b_codes = (b_codes & 0xFFF) | ((b_codes << 4) & 0x0FFF0000)
        b_codes += (b_codes & 0x0FC00FC0) * 3
        b_codes += b_codes & 0x38383838
    b_0, b_1 = _look_up_four(b_codes, codebook, KEY_BITS)
    b_2, b_3 = _look_up_four(b_codes >> 16, codebook, KEY_BITS)
    b_squares = _fma_pairs(b_1, b_1, _fma_pairs(b_0, b_0, _word(0)))
    b_even, b_odd = _halves(_fma_pairs(b_3, b_3, _fma_pairs(b_2, b_2, b_squares)))
    return _tile(b_0, b_1, b_2, b_3), tl.sum((b_even + b_odd).to(tl.float32), 1)


@triton.jit
def _widen_fp8(b_bytes: tl.tensor, SELECTOR: tl.constexpr) -> tl.tensor:
    b_pair = _pick_bytes(b_bytes, _word(0), _word(SELECTOR))
    return (b_pair & _word(0x80008000)) | ((b_pair >> 1) & 0x3F803F80)


@triton.jit
def fp8_keys(p_keys: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """FP8 bits moved into float16, which reads them with an exponent bias of 15.

    Shifts rather than a cast, because SM 8.6 has no e4m3. These slots are four-byte aligned.
    """
    p_words = p_keys.to(tl.pointer_type(tl.uint32))[:, None] + 2 * _groups(D)[None, :]
    b_first, b_second = _load_rows(p_words), _load_rows(p_words + 1)
    return _tile(
        _widen_fp8(b_first, 0x1404),
        _widen_fp8(b_first, 0x3424),
        _widen_fp8(b_second, 0x1404),
        _widen_fp8(b_second, 0x3424),
    )


@triton.jit
def _value_pair(
    b_codes: tl.tensor, b_scale: tl.tensor, b_minimum: tl.tensor, BITS: tl.constexpr
) -> tl.tensor:
    # A code in the low bits of the float16 1024 reads as 1024 + code; 0xE400 is -1024.
    b_raised = (b_codes & (((1 << BITS) - 1) * 0x10001)) | 0x64006400
    b_pair = _fma_pairs(b_raised, _word(0x3C003C00), _word(0xE400E400))
    return _fma_pairs(b_pair, b_scale, b_minimum)


@triton.jit
def values(
    p_values: tl.tensor, b_live: tl.tensor, BITS: tl.constexpr, D: tl.constexpr
) -> tl.tensor:
    """Values [tokens, D] in the column order of `value_columns`; zero where a token is not live."""
    b_codes = _load_codes(p_values, BITS, D)
    if BITS == 3:
        b_codes = _pick_bytes(b_codes, b_codes << 4, _word(0x7610))
    p_scale = p_values + D * BITS // 16
    b_scale = (tl.load(p_scale, b_live, 0).to(tl.uint32) * 0x10001)[:, None]
    b_minimum = (tl.load(p_scale + 1, b_live, 0).to(tl.uint32) * 0x10001)[:, None]
    return _tile(
        _value_pair(b_codes, b_scale, b_minimum, BITS),
        _value_pair(b_codes >> BITS, b_scale, b_minimum, BITS),
        _value_pair(b_codes >> (2 * BITS), b_scale, b_minimum, BITS),
        _value_pair(b_codes >> (3 * BITS), b_scale, b_minimum, BITS),
    )


@triton.jit
def value_columns(i_column: tl.tensor) -> tl.tensor:
    """The element that each column of `values` holds: 0, 4, 1, 5, 2, 6, 3, 7, 8, 12 and so on."""
    return i_column // 8 * 8 + i_column % 8 // 2 + i_column % 2 * 4
