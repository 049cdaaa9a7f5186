"""The byte layout of a TurboQuant page: stock's slots, and our sub-blocks in the same bytes.

A page is the memory of one vLLM block. Stock's slot holds one token of one KV head, with codes
packed low bits first:

    key codes | key norm (coded keys only) | value codes | value scale | value minimum

It is only two-byte aligned, and its order suits no tensor core. Our sub-block holds the same codes
for 16 tokens of one KV head, so that a thread's aligned loads are the operands that it feeds:

    keys | values | 16 x (value scale, value minimum) | 16 key factors (coded keys only)

A page holds [block_size / 16, num_kv_heads] sub-blocks. The scale, minimum and norm are float16.
A factor is the key's norm divided by the norm of its centroids, stored as a float16 whose sign bit
is traded for one more bit of fraction. `reference.to_pages` gives every bit's place.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from genesis_kernels.attention.geometry import SUB_BLOCK_TOKENS, CacheGeometry, check_head_size

if TYPE_CHECKING:
    import torch

# Preset: (bits per key element, bits per value element). Eight-bit keys are e4m3, not codes.
PRESETS = {
    "turboquant_k8v4": (8, 4),
    "turboquant_4bit_nc": (4, 4),
    "turboquant_k3v4_nc": (3, 4),
    "turboquant_3bit_nc": (3, 3),
}


@dataclass(frozen=True)
class SlotLayout:
    """The bit widths of a TurboQuant preset, and the byte offsets of stock's slot."""

    head_size: int
    key_bits: int
    value_bits: int

    @classmethod
    def from_preset(cls, preset: str, head_size: int) -> "SlotLayout":
        """Returns the layout of a preset, or raises ValueError if the kernels cannot read it."""
        if preset not in PRESETS:
            raise ValueError(f"unknown preset {preset!r}; the presets are {', '.join(PRESETS)}")
        return cls(head_size, *PRESETS[preset])

    def __post_init__(self) -> None:
        size = self.head_size
        check_head_size(size)
        if self.coded_keys and size & (size - 1):
            raise ValueError(f"head size {size} has no Hadamard rotation; use turboquant_k8v4")

    @property
    def coded_keys(self) -> bool:
        """Whether keys are rotated and stored as indices into a codebook."""
        return self.key_bits != 8

    @property
    def norm_offset(self) -> int:
        return self.head_size * self.key_bits // 8

    @property
    def values_offset(self) -> int:
        norm_bytes = 2 if self.coded_keys else 0
        return self.norm_offset + norm_bytes

    @property
    def scale_offset(self) -> int:
        return self.values_offset + self.head_size * self.value_bits // 8

    @property
    def slot_size(self) -> int:
        return self.scale_offset + 4

    def geometry(self, kv_cache: "torch.Tensor") -> CacheGeometry:
        """Returns the kernels' constants for a cache whose pages hold our sub-blocks.

        kv_cache: uint8 [num_blocks, block_size, num_kv_heads, slot_size]
        """
        _, block_size, num_kv_heads, slot_size = kv_cache.shape
        assert kv_cache.element_size() == 1 and slot_size == self.slot_size
        assert block_size % SUB_BLOCK_TOKENS == 0 and kv_cache[:1].is_contiguous()
        assert kv_cache.data_ptr() % 16 == kv_cache.stride(0) % 16 == 0
        values_offset = SUB_BLOCK_TOKENS * self.head_size * self.key_bits // 32
        ranges_offset = values_offset + SUB_BLOCK_TOKENS * self.head_size * self.value_bits // 32
        return CacheGeometry(
            FORMAT="turboquant",
            D=self.head_size,
            KEY_BITS=self.key_bits,
            VALUE_BITS=self.value_bits,
            NUM_KV_HEADS=num_kv_heads,
            BLOCK_SIZE=block_size,
            BLOCK_STRIDE=kv_cache.stride(0) // 4,
            HEAD_STRIDE=SUB_BLOCK_TOKENS * slot_size // 4,
            VALUES_OFFSET=values_offset,
            RANGES_OFFSET=ranges_offset,
            FACTORS_OFFSET=ranges_offset + SUB_BLOCK_TOKENS,
        )
