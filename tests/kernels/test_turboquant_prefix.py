"""Attention over a cached prefix in windows. It is interpreted on a CPU, compiled on a GPU."""

import functools

import pytest
import torch

from genesis_kernels.turboquant import prefix, reference
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.kernels.test_turboquant_attention import (
    DEVICE,
    THREE_BIT,
    TOLERANCE,
    every_preset,
    make_batch,
)

DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16


def excess_error(preset, query_len, prefix_len, window_tokens, **sizes):
    """Returns the error beyond that of rounding keys, values and output to DTYPE, as stock does.

    The slots behind the prefix are NaN, so reading one of them shows.
    """
    batch = make_batch(preset, [(query_len, prefix_len)], block_size=32, **sizes)
    _, num_heads, head_size = batch.query.shape
    num_kv_heads = batch.kv_cache.shape[2]
    query = batch.query.to(DTYPE)
    new_keys, new_values = torch.randn(2, query_len, num_kv_heads, head_size, device=DEVICE).to(
        DTYPE
    )
    attend = functools.partial(reference.dense_attention, scale=head_size**-0.5)
    shapes = prefix.scratch_shapes(query_len, num_heads, num_kv_heads, head_size, window_tokens)
    out = torch.empty_like(query)
    lse = attend(query, new_keys, new_values, out, causal=True)
    prefix.add_prefix(
        query,
        out,
        lse,
        batch.our_cache(),
        batch.block_table[0],
        prefix_len,
        layout=batch.layout,
        centroids=batch.centroids,
        attend=functools.partial(attend, causal=False),
        scratch=[query.new_full(shape, torch.nan) for shape in shapes],
    )

    slots = batch.kv_cache[batch.block_table[0].long()].flatten(0, 1)[:prefix_len]
    prefix_keys, prefix_values = reference.dequantise(slots, batch.layout, batch.centroids)
    keys = torch.cat([prefix_keys, new_keys.double()])
    values = torch.cat([prefix_values, new_values.double()])
    padded = torch.cat([query.new_zeros(prefix_len, num_heads, head_size), query])
    expected = torch.empty_like(padded, dtype=torch.float32)
    attend(padded, keys, values, expected, causal=True)
    rounded = torch.empty_like(padded)
    attend(padded, keys.to(DTYPE), values.to(DTYPE), rounded, causal=True)
    rounding_error = worst_row_error(rounded[prefix_len:], expected[prefix_len:])
    return worst_row_error(out, expected[prefix_len:]) - rounding_error


@every_preset
def test_windows_add_up_to_attention_over_the_whole_context(preset):
    assert excess_error(preset, query_len=19, prefix_len=150, window_tokens=64) < TOLERANCE


@pytest.mark.parametrize("prefix_len", [1, 64, 65])
def test_a_prefix_that_ends_at_or_beside_a_windows_edge(prefix_len):
    assert excess_error(THREE_BIT, query_len=1, prefix_len=prefix_len, window_tokens=64) < TOLERANCE


def test_a_head_size_that_is_no_power_of_two():
    assert (
        excess_error("turboquant_k8v4", query_len=5, prefix_len=70, window_tokens=32, head_size=96)
        < TOLERANCE
    )


@pytest.mark.gpu
def test_rounding_does_not_pile_up_over_many_windows():
    assert (
        excess_error(THREE_BIT, query_len=40, prefix_len=4096, window_tokens=32, head_size=256)
        < TOLERANCE
    )
