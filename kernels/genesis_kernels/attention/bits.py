"""Instructions on 32-bit registers that hold four bytes, or a pair of float16 numbers."""

import triton
import triton.language as tl

# The interpreter cannot run PTX, so each inline instruction has a fallback in plain Triton.
PTX = tl.constexpr(not triton.knobs.runtime.interpret)


@triton.jit
def uint32(VALUE: tl.constexpr) -> tl.tensor:
    """Returns the constant as a 32-bit unsigned scalar."""
    return tl.full([], VALUE, tl.uint32)


@triton.jit
def permute_bytes(low: tl.tensor, high: tl.tensor, selector: tl.tensor) -> tl.tensor:
    """Returns the four bytes of (low, high) that the selector's four low nibbles index.

    A nibble's top bit fills the byte with its sign.
    """
    if PTX:
        picked = tl.inline_asm_elementwise(
            "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", [low, high, selector], tl.uint32, True, 1
        )
    else:
        eight_bytes = low.to(tl.uint64) | (high.to(tl.uint64) << 32)
        picked = 0
        for i in tl.static_range(4):
            byte = (eight_bytes >> (((selector >> (4 * i)) & 7) * 8).to(tl.uint64)) & 0xFF
            byte = tl.where((selector >> (4 * i)) & 8 != 0, (byte >> 7) * 0xFF, byte)
            picked |= byte.to(tl.uint32) << (8 * i)
    return picked


@triton.jit
def select_bits(inside: tl.tensor, outside: tl.tensor, MASK: tl.constexpr) -> tl.tensor:
    """Returns the bits of `inside` under the mask and those of `outside` elsewhere.

    This is one instruction, where the compiler would emit two.
    """
    if PTX:
        selected = tl.inline_asm_elementwise(
            "lop3.b32 $0, $1, $2, $3, 0xE4;",
            "=r,r,r,r",
            [inside, outside, uint32(MASK)],
            tl.uint32,
            True,
            1,
        )
    else:
        selected = (inside & uint32(MASK)) | (outside & uint32(MASK ^ 0xFFFFFFFF))
    return selected


@triton.jit
def mask_and_flip(words: tl.tensor, MASK: tl.constexpr, FLIP: tl.constexpr) -> tl.tensor:
    """Returns `(words & MASK) ^ FLIP` in one instruction."""
    if PTX:
        result = tl.inline_asm_elementwise(
            "lop3.b32 $0, $1, $2, $3, 0x6A;",
            "=r,r,r,r",
            [words, uint32(MASK), uint32(FLIP)],
            tl.uint32,
            True,
            1,
        )
    else:
        result = (words & uint32(MASK)) ^ uint32(FLIP)
    return result


@triton.jit
def quick_log2(b_positive: tl.tensor) -> tl.tensor:
    """Returns the logarithm to within 2^-22 in one instruction, where `tl.log2` takes thirty."""
    if PTX:
        b_log = tl.inline_asm_elementwise(
            "lg2.approx.ftz.f32 $0, $1;", "=f,f", [b_positive], tl.float32, True, 1
        )
    else:
        b_log = tl.log2(b_positive)
    return b_log


@triton.jit
def split_half2(pair: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns the low and the high half of each word as float16."""
    low = pair.to(tl.uint16).to(tl.float16, bitcast=True)
    return low, (pair >> 16).to(tl.uint16).to(tl.float16, bitcast=True)


@triton.jit
def as_half2(b_pairs: tl.tensor) -> tl.tensor:
    """Returns each word as two float16 numbers, along a new last axis."""
    low, high = split_half2(b_pairs)
    return tl.join(low, high)


@triton.jit
def join_four(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    """Returns the four tensors stacked in order along two new last axes."""
    return tl.join(tl.join(a, c), tl.join(b, d))


@triton.jit
def split_four(b_block: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Returns the four tensors that `join_four` stacked."""
    even, odd = tl.split(b_block)
    a, c = tl.split(even)
    b, d = tl.split(odd)
    return a, b, c, d


@triton.jit
def to_fp8(b_float: tl.tensor, EXPONENT_BITS: tl.constexpr) -> tl.tensor:
    """Returns the e4m3 or e5m2 byte of each number. SM 8.6 has no cast to e4m3.

    It rounds to the nearest, ties to even, and saturates, as newer cards' hardware does.
    """
    FRACTION_BITS: tl.constexpr = 7 - EXPONENT_BITS
    LARGEST: tl.constexpr = 0x43E00000 if EXPONENT_BITS == 4 else 0x47600000
    BIAS_GAP: tl.constexpr = 128 - (1 << (EXPONENT_BITS - 1))
    b_bits = b_float.to(tl.int32, bitcast=True)
    b_magnitude = tl.minimum(b_bits & 0x7FFFFFFF, LARGEST)
    # Under the smallest normal number, the leading one moves down into the fraction.
    b_subnormal_shift = tl.maximum(BIAS_GAP + 1 - (b_magnitude >> 23), 0)
    b_body = tl.where(
        b_subnormal_shift > 0, (b_magnitude & 0x7FFFFF) | 0x800000, b_magnitude - (BIAS_GAP << 23)
    )
    b_shift = 23 - FRACTION_BITS + tl.minimum(b_subnormal_shift, FRACTION_BITS + 2)
    b_rounding = (1 << (b_shift - 1)) - 1 + ((b_body >> b_shift) & 1)
    return (((b_body + b_rounding) >> b_shift) | ((b_bits >> 24) & 0x80)).to(tl.uint8)
