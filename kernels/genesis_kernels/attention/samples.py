"""Random caches in stock's pages, for tests and benchmarks."""

import torch

from genesis_kernels.attention import reference
from genesis_kernels.attention.pages import ELEMENT_TYPES, INT8, SCALE_BYTES, Pages


def empty_pages(
    cache_format: str, shape: tuple[int, int, int], head_size: int, device: str
) -> Pages:
    """Returns pages of NaN, laid out as vLLM does by default: a token's heads lie together.

    shape: the blocks, the tokens of a block, and the KV heads
    """
    element_type = ELEMENT_TYPES[cache_format]
    slot_bytes = 2 * head_size * element_type.itemsize + 2 * SCALE_BYTES * (cache_format == INT8)
    data = torch.full((*shape, slot_bytes), 255, dtype=torch.uint8, device=device).transpose(1, 2)
    if cache_format.startswith("fp8"):
        scales = torch.tensor(0.75, device=device), torch.tensor(1.5, device=device)
        return Pages(data, cache_format, *scales)
    return Pages(data.view(element_type), cache_format)


def random_pages(
    cache_format: str, shape: tuple[int, int, int], head_size: int, device: str
) -> Pages:
    """Returns `empty_pages`, filled with keys and values whose variance is near 1."""
    pages = empty_pages(cache_format, shape, head_size, device)
    # In chunks, since the reference spends many bytes on each one.
    for chunk in pages.data.split(max(2**15 // shape[1], 1)):
        numbers = torch.randn((2, *chunk.shape[:3], head_size), device=device)
        numbers *= torch.rand((2, *chunk.shape[:3], 1), device=device) + 0.5
        chunk.copy_(reference.quantise(numbers[0], numbers[1], pages))
    return pages
