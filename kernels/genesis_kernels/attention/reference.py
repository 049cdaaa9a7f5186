"""What the kernels over stock's pages compute, in plain torch. Attention is in float64."""

import torch

from genesis_kernels.attention.batch import Batch, Scoring
from genesis_kernels.attention.pages import ELEMENT_TYPES, INT8, Pages


def dequantise(slots: torch.Tensor, pages: Pages) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the keys and values, each [..., head_size], in some of the pages' slots."""
    halves = slots.unflatten(-1, (2, -1))
    elements = halves[..., : pages.head_size].contiguous().view(ELEMENT_TYPES[pages.format])
    numbers = elements.double()
    if pages.format == INT8:
        numbers *= halves[..., pages.head_size :].contiguous().view(torch.float32)
    keys, values = numbers.unbind(-2)
    if pages.key_scale is not None and pages.value_scale is not None:
        return keys * pages.key_scale, values * pages.value_scale
    return keys, values


def quantise(keys: torch.Tensor, values: torch.Tensor, pages: Pages) -> torch.Tensor:
    """Returns slots for the pages, given keys and values [..., head_size]."""
    element_type = ELEMENT_TYPES[pages.format]
    halves = torch.stack([keys, values], -2).float()
    if pages.format == INT8:
        scales = (halves.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-6)
        codes = (halves / scales).round().to(element_type)
        return torch.cat([codes, scales.view(element_type)], -1).flatten(-2).view(pages.data.dtype)
    if pages.key_scale is not None and pages.value_scale is not None:
        scales = torch.stack([pages.key_scale, pages.value_scale]).view(2, 1)
        largest = torch.finfo(element_type).max
        halves = (halves / scales).clamp(-largest, largest)
    return halves.to(element_type).flatten(-2).view(pages.data.dtype)


def seen_tokens(
    seq_len: int,
    query_len: int,
    scoring: Scoring,
    images: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns whether each of the newest tokens attends to each token, [query_len, seq_len].

    images: [ranges, 2], the first and last token of ranges whose tokens all see each other
    """
    tokens = torch.arange(seq_len)
    positions = torch.arange(seq_len - query_len, seq_len)[:, None]
    in_window = positions - tokens < scoring.tokens_back
    seen = in_window & (tokens - positions <= scoring.tokens_ahead)
    for first, last in [] if images is None else images.tolist():
        if first < last:
            in_image = (first <= positions) & (positions <= last)
            in_image = in_image & (first <= tokens) & (tokens <= last)
            seen |= in_image & (positions - tokens < scoring.image_tokens_back)
    return seen


def attend(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    seen: torch.Tensor,
    scoring: Scoring,
) -> torch.Tensor:
    """Returns one request's attention. Rows that see no token are zero.

    query, keys, values: [tokens, heads, head_size]
    """
    grouped_query = query.to(keys.dtype).unflatten(1, (keys.shape[1], -1))
    seen = seen.to(query.device)
    scores = torch.einsum("qhgd,thd->hgqt", grouped_query, keys) * scoring.scale
    if scoring.soft_cap:
        scores = scoring.soft_cap * torch.tanh(scores / scoring.soft_cap)
    weights = scores.masked_fill(~seen, -torch.inf).softmax(-1).masked_fill(~seen, 0)
    # A page may hold NaN where no row looks.
    values = torch.where(seen.any(0)[:, None, None], values, 0)
    return torch.einsum("hgqt,thd->qhgd", weights, values).flatten(1, 2)


def paged_attention(
    query: torch.Tensor,
    pages: Pages,
    batch: Batch,
    scoring: Scoring,
) -> torch.Tensor:
    """Returns the attention of a batch."""
    out = torch.zeros_like(query, dtype=torch.float64)
    block_size = pages.data.shape[2]
    starts = batch.query_start_loc.tolist()
    for request, seq_len in enumerate(batch.seq_lens.tolist()):
        start, end = starts[request : request + 2]
        if seq_len == 0 or start == end:
            continue
        tokens = torch.arange(seq_len, device=query.device)
        blocks = batch.block_table[request, tokens // block_size].long()
        slots = pages.words[blocks, :, tokens % block_size].view(pages.data.dtype)
        ranges = None if batch.images is None else batch.images[request]
        seen = seen_tokens(seq_len, end - start, scoring, ranges)
        out[start:end] = attend(query[start:end], *dequantise(slots, pages), seen, scoring)
    return out
