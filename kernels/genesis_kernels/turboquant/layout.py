"""Where things lie in a TurboQuant page: in stock's slots, and in our blocks of the same bytes.

Stock's slot holds one token of one KV head, with codes packed low bits first:

    key codes | key norm (coded keys only) | value codes | value scale | value minimum

It is only two-byte aligned, and its order suits no tensor core. Our block holds the same codes for
16 tokens of one KV head, so that a thread's aligned loads are the operands that it feeds:

    keys | values | 16 x (value scale, value minimum) | 16 key factors (coded keys only)

A page is [tokens / 16, KV heads] blocks. The scale, minimum and norm are float16. A factor is the
norm over the length of the key's centroids: a float16 whose sign bit is traded for more fraction.
`reference.to_pages` gives every bit's place.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

# Preset: (bits a key element, bits a value element). Eight-bit keys are e4m3, not codes.
PRESETS = {
    "turboquant_k8v4": (8, 4),
    "turboquant_4bit_nc": (4, 4),
    "turboquant_k3v4_nc": (3, 4),
    "turboquant_3bit_nc": (3, 3),
}
BLOCK_TOKENS = 16


class Geometry(NamedTuple):
    """A cache as the kernels see it: constants, with strides and offsets in 32-bit words."""

    D: int
    KEY_BITS: int
    VALUE_BITS: int
    KV_HEADS: int
    PAGE: int
    PAGE_STRIDE: int
    BLOCK: int
    VALUES_AT: int
    RANGES_AT: int
    FACTORS_AT: int


@dataclass(frozen=True)
class SlotLayout:
    head_size: int
    key_bits: int
    value_bits: int

    @classmethod
    def of(cls, preset: str, head_size: int) -> "SlotLayout":
        if preset not in PRESETS:
            raise ValueError(f"unknown preset {preset!r}; the presets are {', '.join(PRESETS)}")
        return cls(head_size, *PRESETS[preset])

    def __post_init__(self) -> None:
        size = self.head_size
        if size % 16 or not 64 <= size <= 256:
            raise ValueError(f"head size {size} is not a multiple of 16 from 64 to 256")
        if self.coded_keys and size & (size - 1):
            raise ValueError(f"head size {size} has no Hadamard rotation; use turboquant_k8v4")

    @property
    def coded_keys(self) -> bool:
        """Whether keys are rotated and stored as indices into a codebook."""
        return self.key_bits != 8

    @property
    def norm_at(self) -> int:
        return self.head_size * self.key_bits // 8

    @property
    def values_at(self) -> int:
        return self.norm_at + 2 * self.coded_keys

    @property
    def scale_at(self) -> int:
        return self.values_at + self.head_size * self.value_bits // 8

    @property
    def size(self) -> int:
        return self.scale_at + 4

    def geometry(self, cache: Any) -> Geometry:
        """Of a uint8 tensor [pages, page_size, kv_heads, size] that holds our blocks."""
        _, page, kv_heads, size = cache.shape
        assert cache.element_size() == 1 and size == self.size and page % BLOCK_TOKENS == 0
        assert cache[:1].is_contiguous() and cache.data_ptr() % 16 == cache.stride(0) % 16 == 0
        values_at = BLOCK_TOKENS * self.head_size * self.key_bits // 32
        ranges_at = values_at + BLOCK_TOKENS * self.head_size * self.value_bits // 32
        return Geometry(
            *(self.head_size, self.key_bits, self.value_bits, kv_heads, page),
            PAGE_STRIDE=cache.stride(0) // 4,
            BLOCK=BLOCK_TOKENS * size // 4,
            VALUES_AT=values_at,
            RANGES_AT=ranges_at,
            FACTORS_AT=ranges_at + BLOCK_TOKENS,
        )
