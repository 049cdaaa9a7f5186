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
    """Returns the four bytes of (low, high) that the selector's four low nibbles index."""
    if PTX:
        picked = tl.inline_asm_elementwise(
            "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", [low, high, selector], tl.uint32, True, 1
        )
    else:
        eight_bytes = low.to(tl.uint64) | (high.to(tl.uint64) << 32)
        picked = 0
        for i in tl.static_range(4):
            byte = (eight_bytes >> (((selector >> (4 * i)) & 7) * 8).to(tl.uint64)) & 0xFF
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
