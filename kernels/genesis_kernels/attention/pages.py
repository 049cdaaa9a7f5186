"""Stock vLLM's pages, in the formats that our kernels read.

A cache is [num_blocks, num_kv_heads, block_size, slot], with any strides on the first three axes.
A slot holds one token of one KV head:

    key | value                                    16-bit and FP8
    key | key's scale | value | value's scale      INT8, with float32 scales
"""

import math
from dataclasses import dataclass

import torch

from genesis_kernels.attention.geometry import SUB_BLOCK_TOKENS, PageGeometry, check_head_size

# By the names of vLLM's `--kv-cache-dtype`.
ELEMENT_TYPES = {
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "int8_per_token_head": torch.int8,
}
INT8 = "int8_per_token_head"
SCALE_BYTES = 4


@dataclass(frozen=True)
class Pages:
    """One layer's cache.

    data: the cache, of any dtype that has the format's width
    key_scale, value_scale: float32 scalars that multiply the elements of an FP8 cache
    """

    data: torch.Tensor
    format: str
    key_scale: torch.Tensor | None = None
    value_scale: torch.Tensor | None = None

    def __post_init__(self) -> None:
        if self.format not in ELEMENT_TYPES:
            formats = ", ".join(ELEMENT_TYPES)
            raise ValueError(f"unknown format {self.format!r}; the formats are {formats}")
        assert self.data.element_size() == ELEMENT_TYPES[self.format].itemsize
        assert (self.key_scale is not None) == self.is_fp8 == (self.value_scale is not None)
        check_head_size(self.head_size)

    @property
    def is_fp8(self) -> bool:
        return self.format.startswith("fp8")

    @property
    def is_quantised(self) -> bool:
        return bool(self.data.element_size() == 1)

    @property
    def head_size(self) -> int:
        return int(self.data.shape[3] // 2 - (SCALE_BYTES if self.format == INT8 else 0))

    @property
    def words(self) -> torch.Tensor:
        """The same memory as 32-bit words. SM 8.6 takes no pointer to e4m3."""
        return self.data.view(torch.int32)

    @property
    def geometry(self) -> PageGeometry:
        words = self.words
        _, num_kv_heads, block_size, slot_words = words.shape
        assert block_size % SUB_BLOCK_TOKENS == 0 and words.data_ptr() % 16 == 0
        block_stride, head_stride, token_stride, _ = words.stride()
        key_alignment = math.gcd(4, block_stride, head_stride, token_stride)
        return PageGeometry(
            FORMAT=self.format,
            D=self.head_size,
            PER_WORD=4 // self.data.element_size(),
            NUM_KV_HEADS=num_kv_heads,
            BLOCK_SIZE=block_size,
            BLOCK_STRIDE=block_stride,
            HEAD_STRIDE=head_stride,
            TOKEN_STRIDE=token_stride,
            VALUES_OFFSET=slot_words // 2,
            KEY_ALIGNMENT=key_alignment,
            VALUE_ALIGNMENT=math.gcd(key_alignment, slot_words // 2),
        )
