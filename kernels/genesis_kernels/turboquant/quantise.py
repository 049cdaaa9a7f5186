"""Device functions that quantise one key or value to the same codes as stock vLLM."""

import triton
import triton.language as tl


@triton.jit
def load_head(p_head: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """Returns one head in float32. Padding repeats the last element, so both extremes stay."""
    o_column = tl.arange(0, triton.next_power_of_2(D))
    if D & (D - 1):
        o_column = tl.minimum(o_column, D - 1)
    return tl.load(p_head + o_column).to(tl.float32)


@triton.jit
def _hadamard(b_vector: tl.tensor) -> tl.tensor:
    """Returns the orthonormal Hadamard transform, with one butterfly per bit of the index."""
    D: tl.constexpr = b_vector.shape[0]
    for _ in tl.static_range(D.value.bit_length() - 1):
        b_even, b_odd = tl.split(tl.reshape(b_vector, [D // 2, 2]))
        b_vector = tl.reshape(tl.trans(tl.join(b_even + b_odd, b_even - b_odd)), [D])
    return b_vector * D**-0.5


@triton.jit
def quantise_key(
    b_key: tl.tensor, p_centroids: tl.tensor, BITS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the index of each rotated element's nearest centroid, and the key factor's bits."""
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
def quantise_value(b_value: tl.tensor, BITS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Returns the packed codes, and one word that holds the float16 scale and minimum."""
    MAX_CODE: tl.constexpr = (1 << BITS) - 1
    minimum = tl.min(b_value)
    scale = tl.maximum((tl.max(b_value) - minimum) / MAX_CODE, 1e-8)
    b_codes = tl.minimum(((b_value - minimum) / scale + 0.5).to(tl.int32), MAX_CODE).to(tl.uint32)
    low = scale.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32)
    high = minimum.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32)
    return pack_eight_per_word(b_codes, BITS), low | (high << 16)


@triton.jit
def pack_eight_per_word(b_codes: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Returns the codes packed eight per 32-bit word, low bits first."""
    b_shifts = (BITS * tl.arange(0, 8)).to(tl.uint32)
    return tl.sum(tl.reshape(b_codes, [b_codes.shape[0] // 8, 8]) << b_shifts[None, :], 1)
