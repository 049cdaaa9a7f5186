"""Attention over stock's pages against its reference: interpreted on a CPU, compiled on a GPU."""

import itertools
from dataclasses import dataclass, replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from genesis_kernels.attention import programs, reference, samples, split
from genesis_kernels.attention.batch import Batch, Scoring
from genesis_kernels.attention.launch import LaunchConfig
from genesis_kernels.attention.pages import ELEMENT_TYPES, INT8, Pages
from genesis_lab.overlay.hooks import around_launch
from tests.kernels.test_turboquant_attention import DEVICE, assert_close, int_tensor

# The interpreter has no products in bfloat16.
FORMATS = [name for name in ELEMENT_TYPES if DEVICE == "cuda" or name != "bfloat16"]
E4M3 = "fp8_e4m3"
every_format = pytest.mark.parametrize("cache_format", FORMATS)


@dataclass
class Case:
    query: torch.Tensor
    pages: Pages
    batch: Batch
    scoring: Scoring

    def run_kernel(self, launch=None):
        poisoned = torch.full_like(self.query, torch.nan, memory_format=torch.contiguous_format)
        return split.paged_attention(
            self.query, self.pages, self.batch, self.scoring, poisoned, launch
        )

    def expected(self):
        return reference.paged_attention(self.query, self.pages, self.batch, self.scoring)

    def check(self, launch=None):
        assert_close(self.run_kernel(launch), self.expected())


def make_case(
    cache_format,
    requests,
    *,
    head_size=64,
    group_size=6,
    num_kv_heads=2,
    block_size=48,
    padding=0,
    images=None,
    **scoring,
):
    """Returns a batch of (query_len, seq_len) requests. What no row attends to is NaN."""
    torch.manual_seed(0)
    scoring = Scoring(head_size**-0.5, **scoring)
    query_lens, seq_lens = zip(*requests, strict=True)
    blocks_per_request = max(-(-max(seq_lens) // block_size), 1)
    shape = len(requests) * blocks_per_request, block_size, num_kv_heads
    pages = samples.empty_pages(cache_format, shape, head_size, DEVICE)
    block_table = torch.randperm(shape[0], device=DEVICE).view(len(requests), -1)
    for request, (query_len, seq_len) in enumerate(requests):
        first = 0 if images else max(seq_len - query_len + 1 - scoring.tokens_back, 0)
        tokens = torch.arange(first, max(seq_len, first), device=DEVICE)
        numbers = torch.randn(2, len(tokens), num_kv_heads, head_size, device=DEVICE)
        numbers *= torch.rand(2, len(tokens), num_kv_heads, 1, device=DEVICE) + 0.5
        blocks = block_table[request, tokens // block_size]
        pages.data[blocks, :, tokens % block_size] = reference.quantise(*numbers, pages)
        block_table[request, -(-seq_len // block_size) :] = 2**30
    query_shape = sum(query_lens) + padding, num_kv_heads * group_size, head_size
    is_half = DEVICE == "cpu" or cache_format == "float16"
    query = 2 * torch.randn(query_shape, device=DEVICE)
    query[sum(query_lens) :] = torch.nan
    batch = Batch(
        block_table.int(),
        int_tensor(itertools.accumulate(query_lens, initial=0)),
        int_tensor(seq_lens),
        max(query_lens),
        images and int_tensor(images),
    )
    return Case(query.to(torch.float16 if is_half else torch.bfloat16), pages, batch, scoring)


@every_format
@pytest.mark.parametrize("head_size", [64, 96, 128, 256, 512])
def test_a_ragged_batch_matches_the_reference(cache_format, head_size):
    make_case(cache_format, [(4, 300), (1, 70), (2, 2)], head_size=head_size).check()


@pytest.mark.parametrize(("group_size", "num_kv_heads"), [(1, 1), (2, 3), (6, 1), (8, 1), (7, 1)])
@pytest.mark.parametrize("query_len", [1, 8, 16])
def test_any_rows_down_to_one_kv_head(group_size, num_kv_heads, query_len):
    requests = [(query_len, 200), (1, 20)]
    make_case(INT8, requests, group_size=group_size, num_kv_heads=num_kv_heads).check()


@pytest.mark.parametrize("block_size", [16, 64, 80])
def test_block_tile_and_split_edges(block_size):
    seq_lens = [4, 15, 16, 17, 63, 64, 65, 66, 80, 81, 128, 129, 259]
    requests = [(4, seq_len) for seq_len in seq_lens]
    make_case("float16", requests, block_size=block_size, num_kv_heads=1).check()


@every_format
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("window", [0, 3, 130])
def test_windows_and_the_non_causal_block(cache_format, causal, window):
    requests = [(8, 400), (8, 9), (1, 131)]
    make_case(cache_format, requests, num_kv_heads=1, causal=causal, window=window).check()


@every_format
def test_a_soft_cap(cache_format):
    case = make_case(cache_format, [(4, 150)], soft_cap=2.0)
    case.check()
    uncapped = replace(case, scoring=replace(case.scoring, soft_cap=0.0)).expected()
    assert (case.expected() - uncapped).norm() > 0.1 * uncapped.norm()


@every_format
@pytest.mark.parametrize("head_size", [64, 512])
def test_a_prefill_beside_a_short_request(cache_format, head_size):
    requests = [(140, 250), (3, 3)]
    make_case(cache_format, requests, head_size=head_size, group_size=2, num_kv_heads=1).check()


@pytest.mark.parametrize("query_len", [60, 140])
@pytest.mark.parametrize(("window", "limits_images"), [(0, False), (20, False), (20, True)])
def test_the_tokens_of_an_image_see_each_other(query_len, window, limits_images):
    images = [[[150, 160], [200, 245]], [[0, 0], [0, 0]]]
    options = {"window": window, "window_limits_images": limits_images, "num_kv_heads": 1}
    case = make_case(E4M3, [(query_len, 250), (5, 9)], images=images, group_size=2, **options)
    case.check()
    causal = replace(case, batch=replace(case.batch, images=None)).expected()
    assert (case.expected() - causal).norm() > 0.05 * causal.norm()


@every_format
def test_empty_and_padded_rows_are_zero(cache_format):
    case = make_case(cache_format, [(0, 40), (3, 270), (2, 0), (4, 1), (0, 0)], padding=3)
    out = case.run_kernel()
    assert not out[3:8].any() and not out[9:].any()
    case.check()


@every_format
@pytest.mark.parametrize("k_width", [2, 4])
@pytest.mark.parametrize(
    ("tile_tokens", "warps", "prefetch"), [(16, 1, 2), (128, 8, 1), (64, 4, 0)]
)
def test_any_launch(monkeypatch, cache_format, k_width, tile_tokens, warps, prefetch):
    monkeypatch.setattr("genesis_kernels.attention.launch._k_width", lambda *_: k_width)
    launch = LaunchConfig(tile_tokens=tile_tokens, warps=warps, stages=1, prefetch=prefetch)
    make_case(cache_format, [(3, 150)], head_size=128, num_kv_heads=1).check(launch)


@every_format
def test_pages_whose_heads_lie_apart_and_that_are_padded(cache_format):
    case = make_case(cache_format, [(4, 150)])
    data = case.pages.data
    padded = data.new_empty((len(data), data[0].numel() + 64))
    moved = padded[:, :-64].view(data.shape).copy_(data)
    replace(case, pages=replace(case.pages, data=moved)).check()


def test_blocks_beyond_4_gib():
    case = make_case(E4M3, [(4, 96)])
    data = case.pages.data
    block_ids = int_tensor([2**31 // data[0].nbytes + 1, 2**34 // data[0].nbytes + 1])
    # Only the blocks that are used are touched, so a CPU commits no more memory than those.
    large = data.new_empty((int(block_ids.max()) + 1, *data.shape[1:]))
    large[block_ids.long()] = data
    moved = Case(
        case.query,
        replace(case.pages, data=large),
        replace(case.batch, block_table=block_ids[case.batch.block_table.long()]),
        case.scoring,
    )
    assert_close(moved.run_kernel(), case.expected())


@pytest.mark.parametrize(
    ("seq_lens", "expected_splits"),
    [
        ([2048], [16]),
        ([100], [2]),
        ([64, 1792, 64, 128], [1, 14, 1, 1]),
        ([1024, 1024], [8, 8]),
        ([128] * 8, [1] * 8),
        ([64] * 33 + [4096], [1] * 33 + [10]),
    ],
    ids=["lone", "lone and short", "one long", "equal", "many short", "past a warp"],
)
def test_sixteen_shares_go_by_length(monkeypatch, seq_lens, expected_splits):
    splits = []

    def record_splits(launch, **arguments):
        launch(**arguments)
        splits.extend(arguments["p_token_splits"][:, 1].tolist())

    monkeypatch.setattr(split, "fill_gpu", lambda *_: 16)
    monkeypatch.setattr(programs, "attend_split", programs.attend_split)
    around_launch(programs, "attend_split")(record_splits)
    make_case(E4M3, [(1, seq_len) for seq_len in seq_lens], group_size=1, num_kv_heads=1).check()
    assert splits == expected_splits


@pytest.mark.parametrize("cache_format", [E4M3, INT8])
def test_scores_that_keep_rising_stay_in_range_between_rescales(cache_format):
    case = make_case(cache_format, [(8, 1400)], num_kv_heads=1, block_size=1408)
    keys, values = torch.randn(2, 1, 1408, 64, device=DEVICE)
    keys += case.query[0, 0] * torch.linspace(0, 3, 1408, device=DEVICE)[:, None]
    case.pages.data[0] = reference.quantise(keys, values, case.pages)
    case.check()


def test_more_splits_than_the_merge_takes_at_once(monkeypatch):
    monkeypatch.setattr(split, "fill_gpu", lambda *_: 16)
    make_case(E4M3, [(1, 2000), (1, 5)], group_size=1, num_kv_heads=1).check()


@settings(max_examples=12)
@given(
    st.sampled_from(FORMATS),
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 300)), min_size=1, max_size=3),
    st.sampled_from([0, 1, 64, 100]),
    st.booleans(),
)
def test_any_ragged_batch(cache_format, requests, window, causal):
    requests = [(query_len, cached + query_len) for query_len, cached in requests]
    case = make_case(cache_format, requests, num_kv_heads=1, window=window, causal=causal)
    replace(case, batch=replace(case.batch, max_query_len=9)).check()


def test_unsupported_pages_name_the_cause():
    with pytest.raises(ValueError, match="unknown format 'nvfp4'"):
        Pages(torch.zeros(1, 1, 16, 128), "nvfp4")
    with pytest.raises(ValueError, match="head size 32 is not a multiple of 16 from 64 to 512"):
        Pages(torch.zeros(1, 1, 16, 64).half(), "float16")


@pytest.mark.gpu
@every_format
def test_a_captured_graph_follows_the_lengths_on_the_device(cache_format):
    case = make_case(cache_format, [(4, 9000), (4, 300)], head_size=256, num_kv_heads=4)
    case.batch.seq_lens.fill_(1)
    case.run_kernel()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = case.run_kernel()
    for seq_lens, starts in ([9000, 300], [0, 4, 8]), ([65, 0], [0, 4, 4]), ([700, 9], [0, 1, 4]):
        case.batch.seq_lens.copy_(int_tensor(seq_lens))
        case.batch.query_start_loc.copy_(int_tensor(starts))
        graph.replay()
        assert_close(out, case.expected())
