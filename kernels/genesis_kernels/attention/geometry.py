"""A cache as the kernels see it: constants, with strides and offsets in 32-bit words."""

from typing import NamedTuple

SUB_BLOCK_TOKENS = 16
# FlashAttention 2 stops here, and our kernel prefills larger heads.
FLASH_ATTENTION_MAX_HEAD_SIZE = 256


class PageGeometry(NamedTuple):
    """Stock's pages, which `pages` describes."""

    FORMAT: str
    D: int
    PER_WORD: int
    NUM_KV_HEADS: int
    BLOCK_SIZE: int
    BLOCK_STRIDE: int
    HEAD_STRIDE: int
    TOKEN_STRIDE: int
    VALUES_OFFSET: int
    # The words that one aligned load can take.
    KEY_ALIGNMENT: int
    VALUE_ALIGNMENT: int


class CacheGeometry(NamedTuple):
    """TurboQuant's pages, which `turboquant.layout` describes."""

    FORMAT: str
    D: int
    KEY_BITS: int
    VALUE_BITS: int
    NUM_KV_HEADS: int
    BLOCK_SIZE: int
    BLOCK_STRIDE: int
    HEAD_STRIDE: int
    VALUES_OFFSET: int
    RANGES_OFFSET: int
    FACTORS_OFFSET: int


def check_head_size(head_size: int) -> None:
    """Raises ValueError if the kernels cannot read heads of this size."""
    if head_size % 16 or not 64 <= head_size <= 512:
        raise ValueError(f"head size {head_size} is not a multiple of 16 from 64 to 512")
