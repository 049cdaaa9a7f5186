"""Skipping the values of tiles, on a cache whose weights lie where the test puts them."""

from dataclasses import replace

import pytest
import torch

from genesis_kernels.attention import split, tiles
from genesis_kernels.attention.sparsity import Sparsity, TileCounts
from genesis_kernels.turboquant import reference
from tests.kernels.test_turboquant_attention import DEVICE, THREE_BIT, assert_close, make_batch

NUM_TILES = 8
TILE_TOKENS = 64


@pytest.fixture(autouse=True)
def four_splits_of_two_tiles(monkeypatch):
    monkeypatch.setattr(split, "fill_gpu", lambda *_: 4)


@pytest.mark.skipif(DEVICE == "cuda", reason="counts the interpreter's calls")
def test_the_values_of_a_skipped_tile_are_not_read(monkeypatch):
    fetches = []
    fetch_values = tiles.fetch_values
    monkeypatch.setattr(tiles, "fetch_values", lambda *a: fetches.append(a) or fetch_values(*a))
    counts = TileCounts(torch.device(DEVICE))
    batch_attending_to(0).run_kernel(sparsity=Sparsity(counts, threshold=1e-2))
    seen, skipped = counts.on_host.tolist()
    assert skipped and len(fetches) == seen - skipped


def batch_attending_to(*tokens, nats=14):
    """Returns a batch whose query scores these tokens `nats` above the rest, on every head."""
    batch = make_batch(THREE_BIT, [(1, NUM_TILES * TILE_TOKENS)], num_kv_heads=1, group_size=3)
    block_ids = batch.block_table[0].long()
    key = batch.kv_cache[block_ids[0], 0, 0].clone()
    for token in tokens:
        key_bytes = slice(batch.layout.values_offset)
        batch.kv_cache[block_ids[token // TILE_TOKENS], token % TILE_TOKENS, 0, key_bytes] = key[
            key_bytes
        ]
    direction, _ = reference.dequantise(key, batch.layout, batch.centroids)
    query = direction * (2 * nats * batch.layout.head_size**0.5 / direction.square().sum())
    return replace(batch, query=query.half().expand_as(batch.query).contiguous())


def run_sparse(batch, **rule):
    counts = TileCounts(torch.device(DEVICE))
    out = batch.run_kernel(sparsity=Sparsity(counts, **rule)).cpu()
    return out.to(DEVICE), counts.on_host.tolist()


@pytest.mark.parametrize(
    "rule", [{}, {"threshold": 0.5, "min_seq_len": NUM_TILES * TILE_TOKENS + 1}]
)
def test_it_is_exact_at_zero_and_below_the_shortest_context(rule):
    batch = batch_attending_to(0)
    out, counts = run_sparse(batch, **rule)
    assert counts == [NUM_TILES, 0]
    assert torch.equal(out, batch.run_kernel())


@pytest.mark.parametrize("rule", [{"threshold": 1e-3}, {"scale_factor": 0.5}])
def test_every_split_skips_against_the_first_tile_and_keeps_a_needle(rule):
    batch = batch_attending_to(0, 5 * TILE_TOKENS + 9)
    out, counts = run_sparse(batch, **rule)
    assert counts == [NUM_TILES, NUM_TILES - 2]
    assert_close(out, batch.call(reference.paged_attention))


def test_one_head_that_wants_a_tile_keeps_it_for_all():
    batch = batch_attending_to(0)
    batch.query[0, 1] = 0
    out, counts = run_sparse(batch, threshold=1e-3)
    assert counts == [NUM_TILES, 0]
    assert_close(out, batch.call(reference.paged_attention))


def test_a_high_threshold_loses_weight_that_matters():
    batch = batch_attending_to(0, nats=3)
    out, (_, skipped) = run_sparse(batch, threshold=1.0)
    assert skipped > 0
    with pytest.raises(AssertionError, match="worst row"):
        assert_close(out, batch.call(reference.paged_attention))
