"""Where things lie in a TurboQuant slot: the bytes of one token of one KV head.

    key codes | key norm (coded keys only) | value codes | value scale | value minimum

Codes are packed low bits first. The norm, scale and minimum are float16.
"""

from dataclasses import dataclass

# Preset: (bits a key element, bits a value element). Eight-bit keys are FP8, not codes.
PRESETS = {
    "turboquant_k8v4": (8, 4),
    "turboquant_4bit_nc": (4, 4),
    "turboquant_k3v4_nc": (3, 4),
    "turboquant_3bit_nc": (3, 3),
}


@dataclass(frozen=True)
class SlotLayout:
    head_size: int
    key_bits: int
    value_bits: int
    # vLLM stores FP8 keys with an exponent bias of 7 (e4m3), or 15 below SM 8.9 (e4b15).
    fp8_bias: int = 7

    @classmethod
    def of(cls, preset: str, head_size: int, fp8_bias: int = 7) -> "SlotLayout":
        if preset not in PRESETS:
            raise ValueError(f"unknown preset {preset!r}; the presets are {', '.join(PRESETS)}")
        return cls(head_size, *PRESETS[preset], fp8_bias)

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
