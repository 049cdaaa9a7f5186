"""Skipping the values of tiles, on a cache whose weights lie where the test puts them."""

from dataclasses import replace

import pytest
import torch

from genesis_kernels.turboquant import attention, reference
from tests.kernels.test_turboquant_attention import DEVICE, THREE_BIT, assert_close, make_batch

TILES, TILE = 8, 64


@pytest.fixture(autouse=True)
def four_spans_of_two_tiles(monkeypatch):
    monkeypatch.setattr(attention, "_split_count", lambda *_: 4)


def heavy(*tokens, nats=14):
    """A batch whose first query row scores these tokens `nats` above the rest, on every head."""
    batch = make_batch(THREE_BIT, [(1, TILES * TILE)], kv_heads=1, group=3)
    pages = batch.page_table[0].long()
    key = batch.cache[pages[0], 0, 0].clone()
    for token in tokens:
        key_bytes = slice(batch.layout.values_at)
        batch.cache[pages[token // TILE], token % TILE, 0, key_bytes] = key[key_bytes]
    direction, _ = reference.dequantise(key, batch.layout, batch.centroids)
    query = direction * (2 * nats * batch.layout.head_size**0.5 / direction.square().sum())
    return replace(batch, query=query.half().expand_as(batch.query).contiguous())


def run(batch, **rule):
    counts = attention.TileCounts(torch.device(DEVICE))
    out = batch.ours(sparsity=attention.Sparsity(counts, **rule)).cpu()
    return out.to(DEVICE), counts.on_host.tolist()


@pytest.mark.parametrize("rule", [{}, {"threshold": 0.5, "from_length": TILES * TILE + 1}])
def test_it_is_exact_at_zero_and_below_the_shortest_context(rule):
    batch = heavy(0)
    out, counts = run(batch, **rule)
    assert counts == [TILES, 0]
    assert torch.equal(out, batch.ours())


@pytest.mark.parametrize("rule", [{"threshold": 1e-3}, {"scale_factor": 0.5}])
def test_every_span_skips_against_the_first_tile_and_keeps_a_needle(rule):
    batch = heavy(0, 5 * TILE + 9)
    out, counts = run(batch, **rule)
    assert counts == [TILES, TILES - 2]
    assert_close(out, batch.call(reference.paged_attention))


def test_one_head_that_wants_a_tile_keeps_it_for_all():
    batch = heavy(0)
    batch.query[0, 1] = 0
    out, counts = run(batch, threshold=1e-3)
    assert counts == [TILES, 0]
    assert_close(out, batch.call(reference.paged_attention))


def test_a_high_threshold_loses_weight_that_matters():
    batch = heavy(0, nats=3)
    out, (_, skipped) = run(batch, threshold=1.0)
    assert skipped > 0
    with pytest.raises(AssertionError, match="worst row"):
        assert_close(out, batch.call(reference.paged_attention))
