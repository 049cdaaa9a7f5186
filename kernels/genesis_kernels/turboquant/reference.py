"""What the kernels compute, in plain torch. Attention is in float64."""

import torch

from genesis_kernels.turboquant.layout import BLOCK_TOKENS, SlotLayout


def hadamard(size: int) -> torch.Tensor:
    """Sylvester's orthonormal matrix, which is its own inverse."""
    matrix = torch.ones(1, 1, dtype=torch.float64)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / size**0.5


def _codes(packed: torch.Tensor, bits: int) -> torch.Tensor:
    places = torch.arange(8, device=packed.device, dtype=torch.uint8)
    stream = ((packed[..., None] >> places) & 1).flatten(-2)
    return (stream.unflatten(-1, (-1, bits)) << places[:bits]).sum(-1)


def _half(slots: torch.Tensor, at: int) -> torch.Tensor:
    return slots[..., at : at + 2].flatten().view(torch.float16).view(*slots.shape[:-1], 1).double()


def dequantise(
    slots: torch.Tensor, layout: SlotLayout, centroids: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Keys and values, each [..., head_size], of slots [..., layout.size]."""
    key_bytes = slots[..., : layout.norm_at]
    if layout.coded_keys:
        direction = centroids.double()[_codes(key_bytes, layout.key_bits)]
        direction /= direction.norm(dim=-1, keepdim=True)
        keys = _half(slots, layout.norm_at) * direction @ hadamard(layout.head_size).to(direction)
    else:
        keys = key_bytes.contiguous().view(torch.float8_e4m3fn).double()
    codes = _codes(slots[..., layout.values_at : layout.scale_at], layout.value_bits)
    return keys, codes * _half(slots, layout.scale_at) + _half(slots, layout.scale_at + 2)


def paged_attention(
    query: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    query_starts: torch.Tensor,
    lengths: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    """Causal attention over stock's slots, a request at a time. Rows that see no token are zero."""
    out = torch.zeros_like(query, dtype=torch.float64)
    page_size, kv_heads = cache.shape[1:3]
    starts = query_starts.tolist()
    for request, length in enumerate(lengths.tolist()):
        first, last = starts[request : request + 2]
        if length == 0 or first == last:
            continue
        tokens = torch.arange(length, device=cache.device)
        slots = cache[page_table[request, tokens // page_size].long(), tokens % page_size]
        keys, values = dequantise(slots, layout, centroids)
        grouped = query[first:last].double().unflatten(1, (kv_heads, -1))
        scores = torch.einsum("qhgd,thd->hgqt", grouped, keys) * scale
        positions = torch.arange(length - (last - first), length, device=cache.device)
        weights = scores.masked_fill(tokens > positions[:, None], -torch.inf).softmax(-1)
        out[first:last] = torch.einsum("hgqt,thd->qhgd", weights.nan_to_num(), values).flatten(1, 2)
    return out


def plain(*tensors: torch.Tensor, scale: float, causal: bool) -> torch.Tensor:
    """A `prefix.Attend` over uncompressed keys and values. It also serves on a CPU."""
    query, keys, values, out = tensors
    group = query.shape[1] // keys.shape[1]
    keys, values = (x.float().repeat_interleave(group, 1) for x in (keys, values))
    scores = torch.einsum("qhd,khd->hqk", query.float(), keys) * scale
    if causal:
        scores.masked_fill_(torch.ones_like(scores[0]).triu(1).bool(), -torch.inf)
    out.copy_(torch.einsum("hqk,khd->qhd", scores.softmax(-1), values))
    return scores.logsumexp(-1)


def _packed(codes: torch.Tensor, bits: int) -> torch.Tensor:
    places = torch.arange(8, device=codes.device, dtype=torch.uint8)
    stream = ((codes.to(torch.uint8)[..., None] >> places[:bits]) & 1).flatten(-2)
    return (stream.unflatten(-1, (-1, 8)) << places).sum(-1, dtype=torch.uint8)


def _bytes(numbers: torch.Tensor, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return numbers.to(dtype).flatten().view(torch.uint8).view(*numbers.shape[:-1], -1)


def quantise(
    keys: torch.Tensor, values: torch.Tensor, layout: SlotLayout, centroids: torch.Tensor
) -> torch.Tensor:
    """Stock's slots [..., layout.size] for keys and values [..., head_size]."""
    if layout.coded_keys:
        norm = keys.double().norm(dim=-1, keepdim=True)
        rotated = keys.double() / (norm + 1e-8) @ hadamard(layout.head_size).to(keys.device)
        midpoints = (centroids[1:] + centroids[:-1]).double() / 2
        codes = torch.bucketize(rotated, midpoints, right=True)
        parts = [_packed(codes, layout.key_bits), _bytes(norm)]
    else:
        parts = [_bytes(keys.clamp(-448, 448), torch.float8_e4m3fn)]
    values, top = values.float(), 2**layout.value_bits - 1
    minimum = values.amin(-1, keepdim=True)
    scale = ((values.amax(-1, keepdim=True) - minimum) / top).clamp(min=1e-8)
    codes = ((values - minimum) / scale + 0.5).clamp(max=top)
    return torch.cat(
        [*parts, _packed(codes, layout.value_bits), _bytes(scale), _bytes(minimum)], -1
    )


def _key_region(key_bytes: torch.Tensor, bits: int) -> torch.Tensor:
    """From [..., 16 tokens, bytes]."""
    if bits == 8:
        # Elements 0 to 3 lie in bytes 1, 3, 0 and 2, so that no shift crosses a pair.
        return key_bytes.unflatten(-1, (-1, 4))[..., [2, 0, 3, 1]].flatten(-3)
    codes = _codes(key_bytes, bits)
    if bits == 4:
        # A nibble is a magnitude. Byte i also has the signs of elements 4 + i and i of its word.
        negative = (codes < 8).unflatten(-1, (-1, 8))[..., [4, 0, 5, 1, 6, 2, 7, 3]].flatten(-2)
        return _packed(torch.where(codes < 8, 7 - codes, codes - 8) | negative * 8, 4).flatten(-2)
    # Of 32 elements, plane p has eight in its nibbles, and bit p of the last eight on top.
    eights = codes.unflatten(-1, (-1, 4, 8))
    planes = (eights[..., p, :] | (eights[..., 3, :] >> p & 1) << 3 for p in range(3))
    return torch.cat([_packed(plane.flatten(-3), 4) for plane in planes], -1)


def _value_region(value_bytes: torch.Tensor, bits: int) -> torch.Tensor:
    """From [..., 16 tokens, bytes]. A group is eight codes, and a run four tokens of a group."""
    runs = value_bytes.unflatten(-1, (-1, bits)).unflatten(-3, (4, 2, 2))
    if bits == 4:
        # Group, run, pair of tokens, half of the group, token of the pair, byte.
        return torch.einsum("...rptghb->...grphtb", runs.unflatten(-1, (2, 2))).flatten(-6)
    low = torch.einsum("...rptgb->...grptb", runs[..., :2]).flatten(-5)
    return torch.cat([low, torch.einsum("...rptg->...grtp", runs[..., 2]).flatten(-4)], -1)


def to_pages(cache: torch.Tensor, layout: SlotLayout, centroids: torch.Tensor) -> torch.Tensor:
    """Stock's cache [pages, page_size, kv_heads, layout.size], with our blocks in its pages."""
    slots = cache.unflatten(1, (-1, BLOCK_TOKENS)).transpose(2, 3)
    key_bytes = slots[..., : layout.norm_at]
    regions = [
        _key_region(key_bytes, layout.key_bits),
        _value_region(slots[..., layout.values_at : layout.scale_at], layout.value_bits),
        slots[..., layout.scale_at :].flatten(-2),
    ]
    if layout.coded_keys:
        length = centroids.half().float()[_codes(key_bytes, layout.key_bits)].norm(dim=-1)
        factor = _half(slots, layout.norm_at)[..., 0].float() / length * 2.0**-112
        regions.append(_bytes((factor.view(torch.int32) + 0x800) >> 12, torch.uint16))
    return torch.cat(regions, -1).view(cache.shape)
