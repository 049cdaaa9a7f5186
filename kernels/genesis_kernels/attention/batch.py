"""What an attention kernel is told about its requests, and about the layer's scores."""

from dataclasses import dataclass

import torch

# More tokens than any context has, and few enough to add to a position in 32 bits.
UNLIMITED = 2**30


@dataclass(frozen=True)
class Batch:
    """Requests whose query tokens are the newest in their cache.

    block_table: [num_reqs or more, blocks per request]
    query_start_loc: [num_reqs + 1], the first query token of each request, from 0
    seq_lens: [num_reqs], the cached tokens, including the query's
    max_query_len: an upper bound on any request's query tokens
    images: int32 [num_reqs, ranges, 2], the first and last token of each range whose tokens all
        attend to each other. A range that does not end after its start is padding.
    """

    block_table: torch.Tensor
    query_start_loc: torch.Tensor
    seq_lens: torch.Tensor
    max_query_len: int
    images: torch.Tensor | None = None

    def __post_init__(self) -> None:
        num_reqs = len(self.seq_lens)
        assert len(self.query_start_loc) == num_reqs + 1 and len(self.block_table) >= num_reqs
        assert self.query_start_loc.is_contiguous() and self.seq_lens.is_contiguous()
        assert self.block_table.stride(1) == 1
        assert self.images is None or self.images.is_contiguous()


@dataclass(frozen=True)
class Scoring:
    """How a layer scores a key, and which keys a query token attends to.

    window: a token attends to those fewer than so many positions away; 0 for any distance
    soft_cap: a scaled score becomes `soft_cap * tanh(score / soft_cap)`; 0 for none
    window_limits_images: whether the window also hides the earlier tokens of a token's own image
    """

    scale: float
    causal: bool = True
    window: int = 0
    soft_cap: float = 0.0
    window_limits_images: bool = False

    @property
    def tokens_back(self) -> int:
        """The most tokens that one attends to up to its own position, itself included."""
        return min(self.window or UNLIMITED, UNLIMITED)

    @property
    def tokens_ahead(self) -> int:
        """The most later tokens that one attends to."""
        return 0 if self.causal else self.tokens_back - 1

    @property
    def image_tokens_back(self) -> int:
        """As `tokens_back`, within an image."""
        return self.tokens_back if self.window_limits_images else UNLIMITED
