"""Device functions that turn one key or value into stock's codes.

Prefixes: `i_` an index, `p_` a pointer, `b_` a block of data.
"""

import triton
import triton.language as tl


@triton.jit
def load_head(p_head: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """In float32. Padding repeats the last element, which changes neither extreme."""
    i_column = tl.arange(0, triton.next_power_of_2(D))
    if D & (D - 1):
        i_column = tl.minimum(i_column, D - 1)
    return tl.load(p_head + i_column).to(tl.float32)


@triton.jit
def to_e4m3(b_float: tl.tensor) -> tl.tensor:
    """Rounds to the nearest, ties to even, and saturates at 448, as newer cards' hardware does."""
    b_bits = b_float.to(tl.int32, bitcast=True)
    b_size = tl.minimum(b_bits & 0x7FFFFFFF, 0x43E00000)
    # Under 2^-6, whose exponent field is 121, the leading one moves down into the fraction.
    b_deficit = tl.minimum(tl.maximum(121 - (b_size >> 23), 0), 5)
    b_body = tl.where(b_deficit > 0, (b_size & 0x7FFFFF) | 0x800000, b_size - (120 << 23))
    b_shift = 20 + b_deficit
    b_half = (1 << (b_shift - 1)) - 1 + ((b_body >> b_shift) & 1)
    return (((b_body + b_half) >> b_shift) | ((b_bits >> 24) & 0x80)).to(tl.uint8)


@triton.jit
def _hadamard(b_vector: tl.tensor) -> tl.tensor:
    """The orthonormal transform, in butterflies: one for each bit of the index."""
    D: tl.constexpr = b_vector.shape[0]
    for _ in tl.static_range(D.value.bit_length() - 1):
        b_even, b_odd = tl.split(tl.reshape(b_vector, [D // 2, 2]))
        b_vector = tl.reshape(tl.trans(tl.join(b_even + b_odd, b_even - b_odd)), [D])
    return b_vector * D**-0.5


@triton.jit
def key_codes(
    b_key: tl.tensor, p_centroids: tl.tensor, BITS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The nearest centroid of each rotated element, and the bits of the key's factor."""
    norm = tl.sqrt(tl.sum(b_key * b_key))
    b_unit = _hadamard(b_key) / (norm + 1e-8)
    b_codes = tl.zeros(b_key.shape, tl.uint32)
    for i in tl.static_range(1, 1 << BITS):
        b_codes += b_unit >= (tl.load(p_centroids + i - 1) + tl.load(p_centroids + i)) / 2
    # Both are rounded as their readers see them: the centroids by ours, the norm by stock.
    b_centroids = tl.load(p_centroids + b_codes).to(tl.float16).to(tl.float32)
    factor = norm.to(tl.float16).to(tl.float32) / tl.sqrt(tl.sum(b_centroids * b_centroids))
    factor_bits = ((factor * 2.0**-112).to(tl.int32, bitcast=True) + 0x800) >> 12
    return b_codes, tl.minimum(factor_bits, 0xFFFF).to(tl.uint16)


@triton.jit
def value_codes(b_value: tl.tensor, BITS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Eight codes a word, low bits first; and a word with the float16 scale and minimum."""
    TOP: tl.constexpr = (1 << BITS) - 1
    minimum = tl.min(b_value)
    scale = tl.maximum((tl.max(b_value) - minimum) / TOP, 1e-8)
    b_codes = tl.minimum(((b_value - minimum) / scale + 0.5).to(tl.int32), TOP).to(tl.uint32)
    low = scale.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32)
    high = minimum.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32)
    return words_of_eight(b_codes, BITS), low | (high << 16)


@triton.jit
def words_of_eight(b_codes: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    b_places = (BITS * tl.arange(0, 8)).to(tl.uint32)
    return tl.sum(tl.reshape(b_codes, [b_codes.shape[0] // 8, 8]) << b_places[None, :], 1)
