"""What the kernels compute, in plain torch. Attention is in float64."""

import torch

from genesis_kernels.turboquant.layout import SlotLayout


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


def _fp8(packed: torch.Tensor, bias: int) -> torch.Tensor:
    sign, exponent, fraction = packed >> 7, (packed >> 3) & 15, (packed & 7).double() / 8
    magnitude = (fraction + (exponent > 0)) * 2.0 ** (exponent.clamp(min=1).double() - bias)
    return torch.where(sign == 1, -magnitude, magnitude)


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
        keys = _fp8(key_bytes, layout.fp8_bias)
    codes = _codes(slots[..., layout.values_at : layout.scale_at], layout.value_bits)
    return keys, codes * _half(slots, layout.scale_at) + _half(slots, layout.scale_at + 2)


def attend(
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
    """Causal attention, a request at a time. Rows that see no token are zero."""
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


def fp8_slots(keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """What `store.store_fp8` writes for keys and values [..., head_size]."""
    values = values.float()
    minimum = values.amin(-1, keepdim=True)
    scale = ((values.amax(-1, keepdim=True) - minimum) / 15).clamp(min=1e-8)
    codes = ((values - minimum) / scale + 0.5).clamp(max=15).to(torch.uint8)
    parts = (
        keys.clamp(-448, 448).to(torch.float8_e4m3fn),
        codes[..., ::2] | codes[..., 1::2] << 4,
        scale.half(),
        minimum.half(),
    )
    return torch.cat([part.contiguous().view(torch.uint8) for part in parts], -1)
