"""Interpreted on a CPU, compiled on a GPU."""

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


def error(preset, rows, cached, window, **sizes):
    """Beyond that of rounding the keys, the values and the output to their type, as stock does.

    The slots behind the prefix are NaN, so reading one of them shows.
    """
    batch = make_batch(preset, [(rows, cached)], page=32, **sizes)
    _, heads, size = batch.query.shape
    kv_heads, query = batch.cache.shape[2], batch.query.to(DTYPE)
    own = torch.randn(2, rows, kv_heads, size, device=DEVICE).to(DTYPE)
    attend = functools.partial(reference.plain, scale=size**-0.5)
    shapes = prefix.scratch_shapes(rows, heads, kv_heads, size, window)
    out = torch.empty_like(query)
    prefix.add_prefix(
        *(query, out, attend(query, *own, out, causal=True)),
        *(batch.pages(), batch.page_table[0], cached),
        layout=batch.layout,
        centroids=batch.centroids,
        attend=functools.partial(attend, causal=False),
        scratch=[query.new_full(shape, torch.nan) for shape in shapes],
    )

    slots = batch.cache[batch.page_table[0].long()].flatten(0, 1)[:cached]
    before = reference.dequantise(slots, batch.layout, batch.centroids)
    keys, values = (torch.cat([a, b.double()]) for a, b in zip(before, own, strict=True))
    padded = torch.cat([query.new_zeros(cached, heads, size), query])
    expected = torch.empty_like(padded, dtype=torch.float32)
    attend(padded, keys, values, expected, causal=True)
    rounded = torch.empty_like(padded)
    attend(padded, keys.to(DTYPE), values.to(DTYPE), rounded, causal=True)
    ours, rounding = (worst_row_error(x, expected[cached:]) for x in (out, rounded[cached:]))
    return ours - rounding


@every_preset
def test_windows_add_up_to_attention_over_the_whole_context(preset):
    assert error(preset, rows=19, cached=150, window=64) < TOLERANCE


@pytest.mark.parametrize("cached", [1, 64, 65])
def test_a_prefix_that_ends_at_or_beside_a_windows_edge(cached):
    assert error(THREE_BIT, rows=1, cached=cached, window=64) < TOLERANCE


def test_a_head_size_that_is_no_power_of_two():
    assert error("turboquant_k8v4", rows=5, cached=70, window=32, size=96) < TOLERANCE


@pytest.mark.gpu
def test_rounding_does_not_pile_up_over_many_windows():
    assert error(THREE_BIT, rows=40, cached=4096, window=32, size=256) < TOLERANCE
