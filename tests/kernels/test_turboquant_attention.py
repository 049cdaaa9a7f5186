"""Interpreted on a CPU, compiled on a GPU."""

import itertools
import os
from dataclasses import dataclass, replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from genesis_kernels.turboquant import attention, reference
from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_kernels.turboquant.samples import example_centroids, random_slots

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RUNS_ANOTHER_CARDS_CODE = bool(os.environ.get("TRITON_OVERRIDE_ARCH"))
TOLERANCE = 5e-3
THREE_BIT = "turboquant_3bit_nc"
every_preset = pytest.mark.parametrize("preset", PRESETS)


@dataclass
class Batch:
    query: torch.Tensor
    cache: torch.Tensor
    page_table: torch.Tensor
    query_starts: torch.Tensor
    lengths: torch.Tensor
    layout: SlotLayout
    centroids: torch.Tensor
    max_query_length: int

    def call(self, attend, cache=None, **extra):
        cache = self.cache if cache is None else cache
        tensors = self.query, cache, self.page_table, self.query_starts, self.lengths
        scale = self.layout.head_size**-0.5
        return attend(*tensors, layout=self.layout, centroids=self.centroids, scale=scale, **extra)

    def pages(self):
        return reference.to_pages(self.cache, self.layout, self.centroids)

    def ours(self, pages=None, **extra):
        pages = self.pages() if pages is None else pages
        poisoned = torch.full_like(self.query, torch.nan, memory_format=torch.contiguous_format)
        return self.call(
            attention.paged_attention,
            pages,
            max_query_length=self.max_query_length,
            out=poisoned,
            **extra,
        )

    def check(self, pages=None, **extra):
        assert_close(self.ours(pages, **extra), self.call(reference.paged_attention))


def ints(values):
    return torch.tensor(list(values), dtype=torch.int32, device=DEVICE)


def make_batch(preset, requests, *, size=64, group=6, kv_heads=2, page=64, padding=0):
    """`requests` are (query rows, length). Whatever no request owns is poisoned with NaN."""
    generator = torch.Generator(DEVICE).manual_seed(0)
    layout = SlotLayout.of(preset, size)
    rows, lengths = zip(*requests, strict=True)
    pages = max(-(-max(lengths) // page), 1)
    table = torch.randperm(len(requests) * pages, generator=generator, device=DEVICE).view(
        -1, pages
    )
    cache = torch.full((table.numel(), page, kv_heads, layout.size), 255, device=DEVICE).byte()
    for request, length in enumerate(lengths):
        tokens = torch.arange(length, device=DEVICE)
        slots = random_slots((length, kv_heads), layout, generator)
        cache[table[request, tokens // page], tokens % page] = slots
        table[request, -(-length // page) :] = 2**30
    shape = (sum(rows) + padding, kv_heads * group, size)
    query = 2 * torch.randn(shape, generator=generator, device=DEVICE).half()
    query[sum(rows) :] = torch.nan
    centroids = example_centroids(layout, DEVICE)
    starts = ints(itertools.accumulate(rows, initial=0))
    return Batch(query, cache, table.int(), starts, ints(lengths), layout, centroids, max(rows))


def assert_close(actual, expected):
    """Row by row, so that one wrong head cannot hide among right ones."""
    error = (actual.double() - expected.double()).norm(dim=-1)
    allowed = TOLERANCE * expected.double().norm(dim=-1)
    assert (error <= allowed).all(), f"worst row: {(error / allowed).max() * TOLERANCE:.2e}"


@every_preset
@pytest.mark.parametrize("size", [64, 128, 256])
def test_ragged_batch_matches_the_reference(preset, size):
    make_batch(preset, [(4, 150), (1, 70), (2, 2)], size=size).check()


@pytest.mark.parametrize("size", [80, 96, 192])
def test_fp8_keys_allow_head_sizes_between_powers_of_two(size):
    make_batch("turboquant_k8v4", [(4, 100), (1, 64)], size=size).check()


@pytest.mark.parametrize(("group", "kv_heads"), [(1, 1), (1, 3), (3, 2), (8, 2), (7, 1), (40, 1)])
@pytest.mark.parametrize("rows", [1, 8])
def test_any_gqa_ratio(group, kv_heads, rows):
    make_batch(THREE_BIT, [(rows, 90), (1, 20)], group=group, kv_heads=kv_heads).check()


@pytest.mark.parametrize("page", [16, 32, 64, 128])
def test_page_tile_and_split_edges(page):
    # Four rows at each length, so the causal diagonal crosses the edge too.
    lengths = [4, 15, 16, 17, 33, 63, 64, 65, 66, 127, 128, 129, 255, 256, 257, 259]
    make_batch(THREE_BIT, [(4, length) for length in lengths], page=page, kv_heads=1).check()


@every_preset
def test_empty_and_padded_rows_are_zero(preset):
    batch = make_batch(preset, [(0, 40), (3, 70), (2, 0), (1, 1), (0, 0)], padding=3)
    out = batch.ours()
    assert not out[3:5].any() and not out[6:].any()
    batch.check()


def test_rows_ahead_of_the_context_are_zero():
    """vLLM captures graphs with every length set to 1, whatever the number of rows."""
    batch = make_batch(THREE_BIT, [(4, 1)])
    assert not batch.ours()[:3].any()
    batch.check()


def test_a_batch_of_no_rows():
    assert make_batch(THREE_BIT, [(0, 10)]).ours().shape == (0, 12, 64)


def test_more_requests_than_the_merge_reads_at_once():
    make_batch(THREE_BIT, [(0, 0)] * 129 + [(2, 70)], group=2, kv_heads=1).check()


def test_query_as_a_slice_of_a_fused_projection():
    batch = make_batch(THREE_BIT, [(4, 70)])
    fused = torch.cat([batch.query, torch.full_like(batch.query, torch.nan)], dim=1)
    replace(batch, query=fused[:, :12]).check()


@every_preset
@pytest.mark.parametrize("held", [2, 4])
@pytest.mark.parametrize("tile", [16, 128])
def test_any_tile_in_either_cards_operand_order(monkeypatch, preset, held, tile):
    monkeypatch.setattr(attention, "_held_by_a_thread", lambda *_: held)
    batch = make_batch(preset, [(3, 150)], size=128, kv_heads=1)
    batch.check(launch=attention.LaunchConfig(tile_tokens=tile))


@pytest.mark.parametrize("spread", [1e-4, 1e3])
def test_values_far_from_one_and_scores_that_keep_rising(spread):
    """Weights are float16, and carry the value's scale: neither end may leave their range."""
    batch = make_batch(THREE_BIT, [(1, 700)], kv_heads=1, page=704)
    keys, values = torch.randn(2, 704, 1, 64, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    keys += batch.query[0, 0] * torch.linspace(0, 0.5, 704, device=DEVICE)[:, None, None]
    values[5] = 1
    batch.cache[0] = reference.quantise(keys, spread * values, batch.layout, batch.centroids)
    batch.check()


def peaked_batch():
    """Each of the four spans starts with a token that every head attends to."""
    batch = make_batch("turboquant_k8v4", [(2, 1024)], kv_heads=1, page=1024)
    batch.query += 2
    batch.cache[0, ::256, :, :64] = torch.tensor(2.0).to(torch.float8_e4m3fn).view(torch.uint8)
    return batch


@pytest.mark.parametrize(
    ("rule", "skipped"),
    [
        ({}, 0),
        ({"threshold": 1e-4}, 12),
        ({"scale_factor": 0.1}, 12),
        ({"threshold": 1e-4, "from_length": 1025}, 0),
    ],
    ids=str,
)
def test_tiles_of_negligible_weight_are_skipped_and_counted(monkeypatch, rule, skipped):
    monkeypatch.setattr(attention, "_split_count", lambda *_: 4)
    batch, counts = peaked_batch(), attention.TileCounts(torch.device(DEVICE))
    sparse = batch.ours(sparsity=attention.Sparsity(counts, **rule))
    assert_close(sparse, batch.call(reference.paged_attention))
    assert counts.on_host.tolist() == [16, skipped]


def test_a_threshold_of_zero_is_exact_and_a_high_one_is_not():
    batch = make_batch(THREE_BIT, [(1, 400)], group=1, kv_heads=1)
    counts = attention.TileCounts(torch.device(DEVICE))
    launch = attention.LaunchConfig(tile_tokens=16, programs_per_multiprocessor=0)
    exact, zero, high = (
        batch.ours(launch=launch, sparsity=sparsity)
        for sparsity in (None, attention.Sparsity(counts), attention.Sparsity(counts, 0.5))
    )
    assert torch.equal(zero, exact)
    assert (high - exact).norm() > 0.05 * exact.norm()


@pytest.mark.parametrize("preset", ["turboquant_k8v4", THREE_BIT])
@pytest.mark.parametrize("page", [16, 64])
def test_pages_beyond_2_and_4_gib(preset, page):
    batch = make_batch(preset, [(4, 4 * page)], page=page)
    # Only the pages that are used are touched, so a CPU commits no more memory than those.
    page_bytes = batch.cache[0].numel()
    homes = ints([2**31 // page_bytes, 2**31 // page_bytes + 1, 2**32 // page_bytes + 1, 0])
    large = batch.cache.new_empty((int(homes.max()) + 1, *batch.cache.shape[1:]))
    large[homes.long()] = batch.pages()
    moved = replace(batch, page_table=homes[batch.page_table.long()])
    assert_close(moved.ours(large), batch.call(reference.paged_attention))


@settings(max_examples=12)
@given(
    st.sampled_from(list(PRESETS)),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 300)), min_size=1, max_size=3),
)
def test_any_ragged_batch(preset, requests):
    batch = make_batch(preset, [(rows, cached + rows) for rows, cached in requests])
    replace(batch, max_query_length=5).check()


@every_preset
@pytest.mark.parametrize("size", [64, 256])
def test_matches_vllms_own_store_and_decode(preset, size):
    from vllm.model_executor.layers.quantization.turboquant.centroids import get_centroids
    from vllm.model_executor.layers.quantization.turboquant.config import TurboQuantConfig
    from vllm.v1.attention.ops import triton_turboquant_decode as decode
    from vllm.v1.attention.ops.triton_turboquant_store import triton_turboquant_store

    rows, length = 2, 5000 if DEVICE == "cuda" else 35
    config = TurboQuantConfig.from_cache_dtype(preset, size)
    batch = make_batch(preset, [(rows, length)], size=size, group=3, kv_heads=1, page=16)
    assert batch.layout.size == config.slot_size_aligned
    if not batch.layout.coded_keys and (decode._use_fp8_e4b15() or RUNS_ANOTHER_CARDS_CODE):
        pytest.skip("stock has no e4m3 keys here")
    batch.centroids = get_centroids(size, config.centroid_bits).to(DEVICE)
    rotation = reference.hadamard(size).float().to(DEVICE)
    packing = {
        "mse_bits": config.key_mse_bits,
        "key_packed_size": config.key_packed_size,
        "value_quant_bits": config.value_quant_bits,
        "key_fp8": config.key_fp8,
    }
    generator = torch.Generator(DEVICE).manual_seed(1)
    keys, values = torch.randn((2, length, 1, size), generator=generator, device=DEVICE).half()
    tokens = torch.arange(length, device=DEVICE)
    slots = batch.page_table[0, tokens // 16] * 16 + tokens % 16
    midpoints = (batch.centroids[1:] + batch.centroids[:-1]) / 2
    triton_turboquant_store(keys, values, batch.cache, slots, rotation, midpoints, **packing)

    stock = decode.triton_turboquant_decode_attention(
        batch.query,
        batch.cache,
        batch.page_table.expand(rows, -1),
        ints(range(length - rows + 1, length + 1)),
        rotation,
        batch.centroids,
        size**-0.5,
        norm_correction=config.norm_correction,
        max_num_kv_splits=2,
        **packing,
    )
    assert_close(batch.ours(), stock)
    assert_close(batch.call(reference.paged_attention), stock)


@pytest.mark.gpu
@every_preset
def test_the_27b_shape_in_bfloat16_at_131k(preset):
    batch = make_batch(preset, [(4, 131_075)], size=256, kv_heads=4)
    replace(batch, query=batch.query.bfloat16()).check()


@pytest.mark.gpu
def test_a_captured_graph_follows_the_lengths_on_the_device():
    batch = make_batch(THREE_BIT, [(4, 9000), (4, 300)], size=256, kv_heads=4)
    batch.lengths.fill_(1)
    batch.ours(pages := batch.pages())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = batch.ours(pages)
    for lengths, starts in ([9000, 300], [0, 4, 8]), ([65, 0], [0, 4, 4]), ([700, 9], [0, 1, 4]):
        batch.lengths.copy_(ints(lengths))
        batch.query_starts.copy_(ints(starts))
        graph.replay()
        assert_close(out, batch.call(reference.paged_attention))


@pytest.mark.parametrize(
    ("preset", "size", "cause"),
    [("fp8", 128, "unknown preset"), (THREE_BIT, 96, "Hadamard"), (THREE_BIT, 512, "64 to 256")],
)
def test_unsupported_layouts_name_the_cause(preset, size, cause):
    with pytest.raises(ValueError, match=cause):
        SlotLayout.of(preset, size)
