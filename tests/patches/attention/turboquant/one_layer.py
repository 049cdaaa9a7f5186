"""One step of one layer of vLLM's real TurboQuant backend."""

import itertools
from types import SimpleNamespace

import torch

from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.overlay import engagement

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PRESET, HEADS, SIZE, PAGE = "turboquant_3bit_nc", 2, 64, 16


def step(backend, config, requests, host_lengths=None):
    """Runs one step of (rows, length) requests. Gives each one's error, and what engaged."""
    out, expected, engaged = outputs(backend, config, requests, host_lengths)
    rows = [rows for rows, _ in requests]
    return list(map(error, out.split(rows), expected.split(rows))), engaged


def error(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


def outputs(
    backend, config, requests, host_lengths=None, preset=PRESET, key_spread=1, second_pages=0
):
    """The layer's output, the reference's from the same keys and values, and what engaged."""
    from vllm.v1.attention.backend import CommonAttentionMetadata
    from vllm.v1.kv_cache_interface import AttentionSpec

    torch.manual_seed(0)
    before = engagement.totals()
    rows, lengths = zip(*requests, strict=True)
    starts = torch.tensor([0, *itertools.accumulate(rows)], dtype=torch.int32)
    layout, layer = SlotLayout.of(preset, SIZE), SimpleNamespace()
    attention = backend.get_impl_cls()(HEADS, SIZE, SIZE**-0.5, 1, kv_cache_dtype=preset)
    table = torch.arange(2 * len(requests), dtype=torch.int32, device=DEVICE).view(-1, 2)
    cache = torch.zeros(table.numel(), 1, PAGE, layout.size, dtype=torch.uint8, device=DEVICE)
    cache[1::2] = second_pages
    keys = torch.randn(table.numel() * PAGE, 1, SIZE, device=DEVICE).bfloat16()
    # In 7 x 15 steps, so that none lies halfway between two codes, where rounding may differ.
    values = torch.randint_like(keys, 106)
    values[..., 0], values[..., 1] = 0, 105
    values = (values - 52) / 32
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float16
    keys, values = keys.to(dtype) * key_spread, values.to(dtype)
    slots = [range(2 * PAGE * i, 2 * PAGE * i + length) for i, length in enumerate(lengths)]
    cached = torch.tensor([slot for own in slots for slot in own], device=DEVICE)
    attention.do_kv_cache_update(layer, keys[cached], values[cached], cache, cached)
    new = torch.tensor([s for own, n in zip(slots, rows, strict=True) for s in own[-n:]]).to(DEVICE)

    host_lengths = host_lengths or lengths
    common = CommonAttentionMetadata(
        query_start_loc=starts.to(DEVICE),
        query_start_loc_cpu=starts,
        seq_lens=torch.tensor(lengths, dtype=torch.int32, device=DEVICE),
        seq_lens_cpu_upper_bound=torch.tensor(host_lengths, dtype=torch.int32),
        num_reqs=len(requests),
        num_actual_tokens=sum(rows),
        max_query_len=max(rows),
        max_seq_len=max(host_lengths),
        block_table_tensor=table,
        slot_mapping=new,
    )
    spec = AttentionSpec(block_size=PAGE, num_kv_heads=1, head_size=SIZE, dtype=torch.uint8)
    builder = backend.get_builder_cls()(spec, ["layer"], config, torch.device(DEVICE))
    query = torch.randn(sum(rows), HEADS, SIZE, device=DEVICE).to(dtype)
    out = torch.full_like(query, torch.nan)
    batch = builder.build(common_prefix_len=0, common_attn_metadata=common)
    attention.forward(layer, query, keys[new], values[new], cache, batch, output=out)

    plain = reference.quantise(keys, values, layout, layer._tq_centroids).unflatten(0, (-1, PAGE))
    tensors = query, plain, table, starts, common.seq_lens
    expected = reference.paged_attention(
        *tensors, layout=layout, centroids=layer._tq_centroids, scale=SIZE**-0.5
    )
    engaged = {id_ for id_, count in engagement.totals().items() if count > before.get(id_, 0)}
    return out, expected, engaged
