"""What the kernels compute, in plain torch. Attention is in float64."""

import torch

from genesis_kernels.attention.geometry import SUB_BLOCK_TOKENS
from genesis_kernels.hadamard import hadamard
from genesis_kernels.turboquant.layout import SlotLayout


def _unpack_codes(packed: torch.Tensor, bits: int) -> torch.Tensor:
    shifts = torch.arange(8, device=packed.device, dtype=torch.uint8)
    bit_stream = ((packed[..., None] >> shifts) & 1).flatten(-2)
    return (bit_stream.unflatten(-1, (-1, bits)) << shifts[:bits]).sum(-1)


def _read_half(slots: torch.Tensor, offset: int) -> torch.Tensor:
    return (
        slots[..., offset : offset + 2]
        .flatten()
        .view(torch.float16)
        .view(*slots.shape[:-1], 1)
        .double()
    )


def dequantise(
    slots: torch.Tensor, layout: SlotLayout, centroids: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the keys and values, each [..., head_size], in stock's slots [..., slot_size]."""
    key_bytes = slots[..., : layout.norm_offset]
    if layout.coded_keys:
        direction = centroids.double()[_unpack_codes(key_bytes, layout.key_bits)]
        direction /= direction.norm(dim=-1, keepdim=True)
        keys = (
            _read_half(slots, layout.norm_offset)
            * direction
            @ hadamard(layout.head_size).to(direction)
        )
    else:
        keys = key_bytes.contiguous().view(torch.float8_e4m3fn).double()
    codes = _unpack_codes(slots[..., layout.values_offset : layout.scale_offset], layout.value_bits)
    return keys, codes * _read_half(slots, layout.scale_offset) + _read_half(
        slots, layout.scale_offset + 2
    )


def paged_attention(
    query: torch.Tensor,
    kv_cache: torch.Tensor,
    block_table: torch.Tensor,
    query_start_loc: torch.Tensor,
    seq_lens: torch.Tensor,
    *,
    layout: SlotLayout,
    centroids: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    """Returns causal attention over stock's slots. Rows that see no token are zero."""
    out = torch.zeros_like(query, dtype=torch.float64)
    block_size, num_kv_heads = kv_cache.shape[1:3]
    starts = query_start_loc.tolist()
    for request, seq_len in enumerate(seq_lens.tolist()):
        start, end = starts[request : request + 2]
        if seq_len == 0 or start == end:
            continue
        tokens = torch.arange(seq_len, device=kv_cache.device)
        slots = kv_cache[block_table[request, tokens // block_size].long(), tokens % block_size]
        keys, values = dequantise(slots, layout, centroids)
        grouped_query = query[start:end].double().unflatten(1, (num_kv_heads, -1))
        scores = torch.einsum("qhgd,thd->hgqt", grouped_query, keys) * scale
        positions = torch.arange(seq_len - (end - start), seq_len, device=kv_cache.device)
        weights = scores.masked_fill(tokens > positions[:, None], -torch.inf).softmax(-1)
        out[start:end] = torch.einsum("hgqt,thd->qhgd", weights.nan_to_num(), values).flatten(1, 2)
    return out


def dense_attention(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    out: torch.Tensor,
    *,
    scale: float,
    causal: bool,
) -> torch.Tensor:
    """Writes attention over uncompressed keys and values to `out`, and returns its log-sum-exp.

    It is a `prefix.AttentionFn`, and stands in for FlashAttention on a CPU.
    """
    group_size = query.shape[1] // keys.shape[1]
    keys = keys.float().repeat_interleave(group_size, 1)
    values = values.float().repeat_interleave(group_size, 1)
    scores = torch.einsum("qhd,khd->hqk", query.float(), keys) * scale
    if causal:
        scores.masked_fill_(torch.ones_like(scores[0]).triu(1).bool(), -torch.inf)
    out.copy_(torch.einsum("hqk,khd->qhd", scores.softmax(-1), values))
    return scores.logsumexp(-1)


def _pack_codes(codes: torch.Tensor, bits: int) -> torch.Tensor:
    shifts = torch.arange(8, device=codes.device, dtype=torch.uint8)
    bit_stream = ((codes.to(torch.uint8)[..., None] >> shifts[:bits]) & 1).flatten(-2)
    return (bit_stream.unflatten(-1, (-1, 8)) << shifts).sum(-1, dtype=torch.uint8)


def _as_bytes(numbers: torch.Tensor, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return numbers.to(dtype).flatten().view(torch.uint8).view(*numbers.shape[:-1], -1)


def quantise(
    keys: torch.Tensor, values: torch.Tensor, layout: SlotLayout, centroids: torch.Tensor
) -> torch.Tensor:
    """Returns stock's slots [..., slot_size] for keys and values [..., head_size]."""
    if layout.coded_keys:
        norm = keys.double().norm(dim=-1, keepdim=True)
        rotated = keys.double() / (norm + 1e-8) @ hadamard(layout.head_size).to(keys.device)
        midpoints = (centroids[1:] + centroids[:-1]).double() / 2
        codes = torch.bucketize(rotated, midpoints, right=True)
        key_fields = [_pack_codes(codes, layout.key_bits), _as_bytes(norm)]
    else:
        key_fields = [_as_bytes(keys.clamp(-448, 448), torch.float8_e4m3fn)]
    values = values.float()
    max_code = 2**layout.value_bits - 1
    minimum = values.amin(-1, keepdim=True)
    scale = ((values.amax(-1, keepdim=True) - minimum) / max_code).clamp(min=1e-8)
    codes = ((values - minimum) / scale + 0.5).clamp(max=max_code)
    return torch.cat(
        [*key_fields, _pack_codes(codes, layout.value_bits), _as_bytes(scale), _as_bytes(minimum)],
        -1,
    )


def _key_region(key_bytes: torch.Tensor, bits: int) -> torch.Tensor:
    """Returns a sub-block's key region, given stock's key bytes [..., 16 tokens, bytes]."""
    if bits == 8:
        # Elements 0 to 3 lie in bytes 1, 3, 0 and 2, so that no shift crosses a pair.
        return key_bytes.unflatten(-1, (-1, 4))[..., [2, 0, 3, 1]].flatten(-3)
    codes = _unpack_codes(key_bytes, bits)
    if bits == 4:
        # A nibble is a magnitude. Byte i also has the signs of elements 4 + i and i of its word.
        negative = (codes < 8).unflatten(-1, (-1, 8))[..., [4, 0, 5, 1, 6, 2, 7, 3]].flatten(-2)
        return _pack_codes(torch.where(codes < 8, 7 - codes, codes - 8) | negative * 8, 4).flatten(
            -2
        )
    # Of 32 elements, plane p has eight in its nibbles, and bit p of the last eight on top.
    code_groups = codes.unflatten(-1, (-1, 4, 8))
    planes = (code_groups[..., p, :] | (code_groups[..., 3, :] >> p & 1) << 3 for p in range(3))
    return torch.cat([_pack_codes(plane.flatten(-3), 4) for plane in planes], -1)


def _value_region(value_bytes: torch.Tensor, bits: int) -> torch.Tensor:
    """Returns a sub-block's value region, given stock's value bytes [..., 16 tokens, bytes].

    A group is eight codes, and a run is four tokens of a group.
    """
    runs = value_bytes.unflatten(-1, (-1, bits)).unflatten(-3, (4, 2, 2))
    if bits == 4:
        # Group, run, pair of tokens, half of the group, token of the pair, byte.
        return torch.einsum("...rptghb->...grphtb", runs.unflatten(-1, (2, 2))).flatten(-6)
    low = torch.einsum("...rptgb->...grptb", runs[..., :2]).flatten(-5)
    return torch.cat([low, torch.einsum("...rptg->...grtp", runs[..., 2]).flatten(-4)], -1)


def to_pages(kv_cache: torch.Tensor, layout: SlotLayout, centroids: torch.Tensor) -> torch.Tensor:
    """Returns a copy of stock's cache with the bytes of each page rearranged into our sub-blocks.

    Both are [num_blocks, block_size, num_kv_heads, slot_size].
    """
    slots = kv_cache.unflatten(1, (-1, SUB_BLOCK_TOKENS)).transpose(2, 3)
    key_bytes = slots[..., : layout.norm_offset]
    regions = [
        _key_region(key_bytes, layout.key_bits),
        _value_region(slots[..., layout.values_offset : layout.scale_offset], layout.value_bits),
        slots[..., layout.scale_offset :].flatten(-2),
    ]
    if layout.coded_keys:
        centroid_norm = (
            centroids.half().float()[_unpack_codes(key_bytes, layout.key_bits)].norm(dim=-1)
        )
        factor = _read_half(slots, layout.norm_offset)[..., 0].float() / centroid_norm * 2.0**-112
        regions.append(_as_bytes((factor.view(torch.int32) + 0x800) >> 12, torch.uint16))
    return torch.cat(regions, -1).view(kv_cache.shape)
