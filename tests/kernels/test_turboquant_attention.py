"""The attention kernel against its reference. It is interpreted on a CPU, and compiled on a GPU."""

import itertools
import os
from dataclasses import dataclass, replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from genesis_kernels.attention import split
from genesis_kernels.attention.launch import LaunchConfig
from genesis_kernels.attention.sparsity import Sparsity, TileCounts
from genesis_kernels.hadamard import hadamard
from genesis_kernels.turboquant import attention, reference
from genesis_kernels.turboquant.layout import PRESETS, SlotLayout
from genesis_kernels.turboquant.samples import example_centroids, random_slots

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
OVERRIDES_ARCH = bool(os.environ.get("TRITON_OVERRIDE_ARCH"))
TOLERANCE = 5e-3
THREE_BIT = "turboquant_3bit_nc"
every_preset = pytest.mark.parametrize("preset", PRESETS)


@dataclass
class Batch:
    """The arguments of `paged_attention`. `kv_cache` is in stock's layout."""

    query: torch.Tensor
    kv_cache: torch.Tensor
    block_table: torch.Tensor
    query_start_loc: torch.Tensor
    seq_lens: torch.Tensor
    layout: SlotLayout
    centroids: torch.Tensor
    max_query_len: int

    def call(self, attend, kv_cache=None, **options):
        kv_cache = self.kv_cache if kv_cache is None else kv_cache
        scale = self.layout.head_size**-0.5
        return attend(
            self.query,
            kv_cache,
            self.block_table,
            self.query_start_loc,
            self.seq_lens,
            layout=self.layout,
            centroids=self.centroids,
            scale=scale,
            **options,
        )

    def our_cache(self):
        return reference.to_pages(self.kv_cache, self.layout, self.centroids)

    def run_kernel(self, our_cache=None, **options):
        our_cache = self.our_cache() if our_cache is None else our_cache
        poisoned = torch.full_like(self.query, torch.nan, memory_format=torch.contiguous_format)
        return self.call(
            attention.paged_attention,
            our_cache,
            max_query_len=self.max_query_len,
            out=poisoned,
            **options,
        )

    def check(self, our_cache=None, **options):
        assert_close(self.run_kernel(our_cache, **options), self.call(reference.paged_attention))


def int_tensor(values):
    return torch.tensor(list(values), dtype=torch.int32, device=DEVICE)


def make_batch(
    preset, requests, *, head_size=64, group_size=6, num_kv_heads=2, block_size=64, padding=0
):
    """Returns a batch of (query_len, seq_len) requests. Whatever no request owns is NaN."""
    generator = torch.Generator(DEVICE).manual_seed(0)
    layout = SlotLayout.from_preset(preset, head_size)
    query_lens, seq_lens = zip(*requests, strict=True)
    blocks_per_request = max(-(-max(seq_lens) // block_size), 1)
    num_blocks = len(requests) * blocks_per_request
    block_ids = torch.randperm(num_blocks, generator=generator, device=DEVICE)
    block_table = block_ids.view(-1, blocks_per_request)
    kv_cache = torch.full(
        (num_blocks, block_size, num_kv_heads, layout.slot_size), 255, device=DEVICE
    ).byte()
    for request, seq_len in enumerate(seq_lens):
        tokens = torch.arange(seq_len, device=DEVICE)
        slots = random_slots((seq_len, num_kv_heads), layout, generator)
        kv_cache[block_table[request, tokens // block_size], tokens % block_size] = slots
        block_table[request, -(-seq_len // block_size) :] = 2**30
    shape = (sum(query_lens) + padding, num_kv_heads * group_size, head_size)
    query = 2 * torch.randn(shape, generator=generator, device=DEVICE).half()
    query[sum(query_lens) :] = torch.nan
    centroids = example_centroids(layout, DEVICE)
    query_start_loc = int_tensor(itertools.accumulate(query_lens, initial=0))
    return Batch(
        query,
        kv_cache,
        block_table.int(),
        query_start_loc,
        int_tensor(seq_lens),
        layout,
        centroids,
        max(query_lens),
    )


def assert_close(actual, expected):
    """Compares row by row, so that one wrong head cannot hide among right ones."""
    error = (actual.double() - expected.double()).norm(dim=-1)
    allowed = TOLERANCE * expected.double().norm(dim=-1)
    assert (error <= allowed).all(), f"worst row: {(error / allowed).max() * TOLERANCE:.2e}"


@every_preset
@pytest.mark.parametrize("head_size", [64, 128, 256, 512])
def test_ragged_batch_matches_the_reference(preset, head_size):
    make_batch(preset, [(4, 150), (1, 70), (2, 2)], head_size=head_size).check()


@pytest.mark.parametrize("head_size", [80, 96, 192])
def test_fp8_keys_allow_head_sizes_between_powers_of_two(head_size):
    make_batch("turboquant_k8v4", [(4, 100), (1, 64)], head_size=head_size).check()


@pytest.mark.parametrize(
    ("group_size", "num_kv_heads"), [(1, 1), (1, 3), (3, 2), (8, 2), (7, 1), (40, 1)]
)
@pytest.mark.parametrize("query_len", [1, 8])
def test_any_gqa_ratio(group_size, num_kv_heads, query_len):
    make_batch(
        THREE_BIT, [(query_len, 90), (1, 20)], group_size=group_size, num_kv_heads=num_kv_heads
    ).check()


@pytest.mark.parametrize("block_size", [16, 32, 64, 128])
def test_block_tile_and_split_edges(block_size):
    # Four rows at each length, so the causal diagonal crosses the edge too.
    seq_lens = [4, 15, 16, 17, 33, 63, 64, 65, 66, 127, 128, 129, 255, 256, 257, 259]
    make_batch(
        THREE_BIT, [(4, seq_len) for seq_len in seq_lens], block_size=block_size, num_kv_heads=1
    ).check()


@every_preset
def test_empty_and_padded_rows_are_zero(preset):
    batch = make_batch(preset, [(0, 40), (3, 70), (2, 0), (1, 1), (0, 0)], padding=3)
    out = batch.run_kernel()
    assert not out[3:5].any() and not out[6:].any()
    batch.check()


def test_rows_ahead_of_the_context_are_zero():
    """vLLM captures graphs with every length set to 1, whatever the number of rows."""
    batch = make_batch(THREE_BIT, [(4, 1)])
    assert not batch.run_kernel()[:3].any()
    batch.check()


def test_a_batch_of_no_rows():
    assert make_batch(THREE_BIT, [(0, 10)]).run_kernel().shape == (0, 12, 64)


def test_more_requests_than_the_merge_reads_at_once():
    make_batch(THREE_BIT, [(0, 0)] * 129 + [(2, 70)], group_size=2, num_kv_heads=1).check()


def test_query_as_a_slice_of_a_fused_projection():
    batch = make_batch(THREE_BIT, [(4, 70)])
    fused = torch.cat([batch.query, torch.full_like(batch.query, torch.nan)], dim=1)
    replace(batch, query=fused[:, :12]).check()


@every_preset
@pytest.mark.parametrize("k_width", [2, 4])
@pytest.mark.parametrize("tile_tokens", [16, 128])
def test_any_tile_in_either_cards_operand_order(monkeypatch, preset, k_width, tile_tokens):
    monkeypatch.setattr("genesis_kernels.attention.launch._k_width", lambda *_: k_width)
    batch = make_batch(preset, [(3, 150)], head_size=128, num_kv_heads=1)
    batch.check(launch=LaunchConfig(tile_tokens=tile_tokens))


@pytest.mark.parametrize("spread", [1e-4, 1e3])
def test_values_far_from_one_and_scores_that_keep_rising(spread):
    """Weights are float16, and carry the value's scale: neither end may leave their range."""
    batch = make_batch(THREE_BIT, [(1, 700)], num_kv_heads=1, block_size=704)
    keys, values = torch.randn(2, 704, 1, 64, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    keys += batch.query[0, 0] * torch.linspace(0, 0.5, 704, device=DEVICE)[:, None, None]
    values[5] = 1
    batch.kv_cache[0] = reference.quantise(keys, spread * values, batch.layout, batch.centroids)
    batch.check()


def peaked_batch():
    """Returns a batch whose four splits each start with a token that every head attends to."""
    batch = make_batch("turboquant_k8v4", [(2, 1024)], num_kv_heads=1, block_size=1024)
    batch.query += 2
    batch.kv_cache[0, ::256, :, :64] = torch.tensor(2.0).to(torch.float8_e4m3fn).view(torch.uint8)
    return batch


@pytest.mark.parametrize(
    ("rule", "skipped"),
    [
        ({}, 0),
        ({"threshold": 1e-4}, 12),
        ({"scale_factor": 0.1}, 12),
        ({"threshold": 1e-4, "min_seq_len": 1025}, 0),
    ],
    ids=str,
)
def test_tiles_of_negligible_weight_are_skipped_and_counted(monkeypatch, rule, skipped):
    monkeypatch.setattr(split, "fill_gpu", lambda *_: 4)
    batch = peaked_batch()
    counts = TileCounts(torch.device(DEVICE))
    sparse = batch.run_kernel(sparsity=Sparsity(counts, **rule))
    assert_close(sparse, batch.call(reference.paged_attention))
    assert counts.on_host.tolist() == [16, skipped]


def test_a_threshold_of_zero_is_exact_and_a_high_one_is_not():
    batch = make_batch(THREE_BIT, [(1, 400)], group_size=1, num_kv_heads=1)
    counts = TileCounts(torch.device(DEVICE))
    launch = LaunchConfig(tile_tokens=16, programs_per_multiprocessor=0)
    exact, zero, high = (
        batch.run_kernel(launch=launch, sparsity=sparsity)
        for sparsity in (None, Sparsity(counts), Sparsity(counts, 0.5))
    )
    assert torch.equal(zero, exact)
    assert (high - exact).norm() > 0.05 * exact.norm()


@pytest.mark.parametrize("preset", ["turboquant_k8v4", THREE_BIT])
@pytest.mark.parametrize("block_size", [16, 64])
def test_blocks_beyond_2_and_4_gib(preset, block_size):
    batch = make_batch(preset, [(4, 4 * block_size)], block_size=block_size)
    # Only the blocks that are used are touched, so a CPU commits no more memory than those.
    page_bytes = batch.kv_cache[0].numel()
    block_ids = int_tensor(
        [2**31 // page_bytes, 2**31 // page_bytes + 1, 2**32 // page_bytes + 1, 0]
    )
    large_cache = batch.kv_cache.new_empty((int(block_ids.max()) + 1, *batch.kv_cache.shape[1:]))
    large_cache[block_ids.long()] = batch.our_cache()
    moved = replace(batch, block_table=block_ids[batch.block_table.long()])
    assert_close(moved.run_kernel(large_cache), batch.call(reference.paged_attention))


@settings(max_examples=12)
@given(
    st.sampled_from(list(PRESETS)),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 300)), min_size=1, max_size=3),
)
def test_any_ragged_batch(preset, requests):
    batch = make_batch(preset, [(query_len, cached + query_len) for query_len, cached in requests])
    replace(batch, max_query_len=5).check()


@every_preset
@pytest.mark.parametrize("head_size", [64, 256])
def test_matches_vllms_own_store_and_decode(preset, head_size):
    from vllm.model_executor.layers.quantization.turboquant.centroids import get_centroids
    from vllm.model_executor.layers.quantization.turboquant.config import TurboQuantConfig
    from vllm.v1.attention.ops import triton_turboquant_decode as decode
    from vllm.v1.attention.ops.triton_turboquant_store import triton_turboquant_store

    query_len = 2
    seq_len = 5000 if DEVICE == "cuda" else 35
    config = TurboQuantConfig.from_cache_dtype(preset, head_size)
    batch = make_batch(
        preset,
        [(query_len, seq_len)],
        head_size=head_size,
        group_size=3,
        num_kv_heads=1,
        block_size=16,
    )
    assert batch.layout.slot_size == config.slot_size_aligned
    if not batch.layout.coded_keys and (decode._use_fp8_e4b15() or OVERRIDES_ARCH):
        pytest.skip("stock has no e4m3 keys here")
    batch.centroids = get_centroids(head_size, config.centroid_bits).to(DEVICE)
    rotation = hadamard(head_size).float().to(DEVICE)
    packing = {
        "mse_bits": config.key_mse_bits,
        "key_packed_size": config.key_packed_size,
        "value_quant_bits": config.value_quant_bits,
        "key_fp8": config.key_fp8,
    }
    generator = torch.Generator(DEVICE).manual_seed(1)
    keys, values = torch.randn(
        (2, seq_len, 1, head_size), generator=generator, device=DEVICE
    ).half()
    tokens = torch.arange(seq_len, device=DEVICE)
    slot_mapping = batch.block_table[0, tokens // 16] * 16 + tokens % 16
    midpoints = (batch.centroids[1:] + batch.centroids[:-1]) / 2
    triton_turboquant_store(
        keys, values, batch.kv_cache, slot_mapping, rotation, midpoints, **packing
    )

    stock = decode.triton_turboquant_decode_attention(
        batch.query,
        batch.kv_cache,
        batch.block_table.expand(query_len, -1),
        int_tensor(range(seq_len - query_len + 1, seq_len + 1)),
        rotation,
        batch.centroids,
        head_size**-0.5,
        norm_correction=config.norm_correction,
        max_num_kv_splits=2,
        **packing,
    )
    assert_close(batch.run_kernel(), stock)
    assert_close(batch.call(reference.paged_attention), stock)


@pytest.mark.gpu
@every_preset
def test_the_27b_shape_in_bfloat16_at_131k(preset):
    batch = make_batch(preset, [(4, 131_075)], head_size=256, num_kv_heads=4)
    replace(batch, query=batch.query.bfloat16()).check()


@pytest.mark.gpu
def test_a_captured_graph_follows_the_lengths_on_the_device():
    batch = make_batch(THREE_BIT, [(4, 9000), (4, 300)], head_size=256, num_kv_heads=4)
    batch.seq_lens.fill_(1)
    our_cache = batch.our_cache()
    batch.run_kernel(our_cache)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = batch.run_kernel(our_cache)
    for seq_lens, query_start_loc in (
        ([9000, 300], [0, 4, 8]),
        ([65, 0], [0, 4, 4]),
        ([700, 9], [0, 1, 4]),
    ):
        batch.seq_lens.copy_(int_tensor(seq_lens))
        batch.query_start_loc.copy_(int_tensor(query_start_loc))
        graph.replay()
        assert_close(out, batch.call(reference.paged_attention))


@pytest.mark.parametrize(
    ("preset", "head_size", "cause"),
    [("fp8", 128, "unknown preset"), (THREE_BIT, 96, "Hadamard"), (THREE_BIT, 1024, "64 to 512")],
)
def test_unsupported_layouts_name_the_cause(preset, head_size, cause):
    with pytest.raises(ValueError, match=cause):
        SlotLayout.from_preset(preset, head_size)
