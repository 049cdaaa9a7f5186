"""Instructions on 32-bit registers that hold four bytes, or a pair of float16 numbers."""

import triton
import triton.language as tl

# The interpreter cannot run PTX, so each inline instruction has a plain twin.
PTX = tl.constexpr(not triton.knobs.runtime.interpret)


@triton.jit
def word(VALUE: tl.constexpr) -> tl.tensor:
    return tl.full([], VALUE, tl.uint32)


@triton.jit
def pick_bytes(low: tl.tensor, high: tl.tensor, selector: tl.tensor) -> tl.tensor:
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
def blend(inside: tl.tensor, outside: tl.tensor, MASK: tl.constexpr) -> tl.tensor:
    """One's bits under the mask and the other's elsewhere. The compiler would take two steps."""
    if PTX:
        blended = tl.inline_asm_elementwise(
            "lop3.b32 $0, $1, $2, $3, 0xE4;",
            "=r,r,r,r",
            [inside, outside, word(MASK)],
            tl.uint32,
            True,
            1,
        )
    else:
        blended = (inside & word(MASK)) | (outside & word(MASK ^ 0xFFFFFFFF))
    return blended


@triton.jit
def halves(pair: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    low = pair.to(tl.uint16).to(tl.float16, bitcast=True)
    return low, (pair >> 16).to(tl.uint16).to(tl.float16, bitcast=True)


@triton.jit
def pairs(b_pairs: tl.tensor) -> tl.tensor:
    """As float16, with a last axis of two."""
    low, high = halves(b_pairs)
    return tl.join(low, high)


@triton.jit
def four(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    """In order, along two new last axes."""
    return tl.join(tl.join(a, c), tl.join(b, d))


@triton.jit
def split_four(b_block: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    even, odd = tl.split(b_block)
    a, c = tl.split(even)
    b, d = tl.split(odd)
    return a, b, c, d
