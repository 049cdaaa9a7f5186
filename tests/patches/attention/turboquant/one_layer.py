"""Runs one step of one layer of vLLM's real TurboQuant backend."""

import itertools
from types import SimpleNamespace
from typing import NamedTuple

import torch

from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.overlay import engagement

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PRESET = "turboquant_3bit_nc"
NUM_HEADS = 2
HEAD_SIZE = 64
BLOCK_SIZE = 16


class StepResult(NamedTuple):
    out: torch.Tensor
    # The reference's output, from the same keys and values.
    expected: torch.Tensor
    # The ids of the patches whose counts rose.
    engaged: set[str]


def relative_error(actual, expected):
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def step_errors(backend, config, requests, host_seq_lens=None):
    """Runs one step, and returns each request's error and the patches that engaged."""
    out, expected, engaged = run_step(backend, config, requests, host_seq_lens)
    query_lens = [query_len for query_len, _ in requests]
    return list(map(relative_error, out.split(query_lens), expected.split(query_lens))), engaged


def run_step(
    backend,
    config,
    requests,
    host_seq_lens=None,
    preset=PRESET,
    key_spread=1,
    second_block_fill=0,
):
    """Runs one step of (query_len, seq_len) requests, each of which owns two blocks."""
    from vllm.v1.attention.backend import CommonAttentionMetadata
    from vllm.v1.kv_cache_interface import AttentionSpec

    torch.manual_seed(0)
    counts_before = engagement.totals()
    query_lens, seq_lens = zip(*requests, strict=True)
    query_start_loc = torch.tensor([0, *itertools.accumulate(query_lens)], dtype=torch.int32)
    layout = SlotLayout.from_preset(preset, HEAD_SIZE)
    layer = SimpleNamespace()
    scale = HEAD_SIZE**-0.5
    impl = backend.get_impl_cls()(NUM_HEADS, HEAD_SIZE, scale, 1, kv_cache_dtype=preset)
    num_blocks = 2 * len(requests)
    block_table = torch.arange(num_blocks, dtype=torch.int32, device=DEVICE).view(-1, 2)
    cache_shape = num_blocks, 1, BLOCK_SIZE, layout.slot_size
    kv_cache = torch.zeros(cache_shape, dtype=torch.uint8, device=DEVICE)
    kv_cache[1::2] = second_block_fill
    keys = torch.randn(num_blocks * BLOCK_SIZE, 1, HEAD_SIZE, device=DEVICE).bfloat16()
    # In 7 x 15 steps, so that none lies halfway between two codes, where rounding may differ.
    values = torch.randint_like(keys, 106)
    values[..., 0] = 0
    values[..., 1] = 105
    values = (values - 52) / 32
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float16
    keys = keys.to(dtype) * key_spread
    values = values.to(dtype)

    all_slots = []
    new_slots = []
    for request, (query_len, seq_len) in enumerate(requests):
        first_slot = 2 * BLOCK_SIZE * request
        slots = range(first_slot, first_slot + seq_len)
        all_slots += slots
        new_slots += slots[-query_len:]
    cached = torch.tensor(all_slots, device=DEVICE)
    impl.do_kv_cache_update(layer, keys[cached], values[cached], kv_cache, cached)
    slot_mapping = torch.tensor(new_slots, device=DEVICE)

    host_seq_lens = host_seq_lens or seq_lens
    common = CommonAttentionMetadata(
        query_start_loc=query_start_loc.to(DEVICE),
        query_start_loc_cpu=query_start_loc,
        seq_lens=torch.tensor(seq_lens, dtype=torch.int32, device=DEVICE),
        seq_lens_cpu_upper_bound=torch.tensor(host_seq_lens, dtype=torch.int32),
        num_reqs=len(requests),
        num_actual_tokens=sum(query_lens),
        max_query_len=max(query_lens),
        max_seq_len=max(host_seq_lens),
        block_table_tensor=block_table,
        slot_mapping=slot_mapping,
    )
    spec = AttentionSpec(
        block_size=BLOCK_SIZE, num_kv_heads=1, head_size=HEAD_SIZE, dtype=torch.uint8
    )
    builder = backend.get_builder_cls()(spec, ["layer"], config, torch.device(DEVICE))
    query = torch.randn(sum(query_lens), NUM_HEADS, HEAD_SIZE, device=DEVICE).to(dtype)
    out = torch.full_like(query, torch.nan)
    metadata = builder.build(common_prefix_len=0, common_attn_metadata=common)
    impl.forward(
        layer, query, keys[slot_mapping], values[slot_mapping], kv_cache, metadata, output=out
    )

    stock_slots = reference.quantise(keys, values, layout, layer._tq_centroids)
    expected = reference.paged_attention(
        query,
        stock_slots.unflatten(0, (-1, BLOCK_SIZE)),
        block_table,
        query_start_loc,
        common.seq_lens,
        layout=layout,
        centroids=layer._tq_centroids,
        scale=scale,
    )
    counts = engagement.totals()
    engaged = {patch_id for patch_id in counts if counts[patch_id] > counts_before.get(patch_id, 0)}
    return StepResult(out, expected, engaged)
