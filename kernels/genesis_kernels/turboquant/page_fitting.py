"""The block sizes at which wider layers share TurboQuant's page size with little padding."""

import math

from genesis_kernels.attention.geometry import SUB_BLOCK_TOKENS


def compressed_block(block_size: int, compressed_bytes: int, other_bytes: int) -> int:
    """Returns the multiple of TurboQuant's block size that a wider layer's blocks can divide.

    compressed_bytes, other_bytes: what one token takes in a layer of each kind
    """
    return math.lcm(block_size, SUB_BLOCK_TOKENS * math.ceil(other_bytes / compressed_bytes))


def fitting_block(block_size: int, page_bytes: int, other_bytes: int) -> int:
    """Returns the longest block of a wider layer that fits the page, and divides its block.

    vLLM reuses a prefix only in lengths that are whole blocks of every layer.
    """
    sizes = range(SUB_BLOCK_TOKENS, page_bytes // other_bytes + 1, SUB_BLOCK_TOKENS)
    return max(size for size in sizes if block_size % size == 0)
