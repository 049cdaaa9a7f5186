"""GL3's backend on one layer: how it cuts a step, what it computes, and what it warms up."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from genesis_kernels.attention.pages import INT8
from genesis_kernels.turboquant.page_fitting import compressed_block, fitting_block
from tests.kernels.test_attention import E4M3, make_case
from tests.kernels.test_turboquant_attention import assert_close
from tests.patches.attention.turboquant import variants

MAX_DECODE_LEN = 4


class Layer:
    """A layer of our backend over a case's pages."""

    mm_prefix_clamp_sliding_window = False

    def __init__(self, case):
        from genesis_lab.patches.attention.paged._backend import AttentionImpl

        _, num_heads, self.head_size = case.query.shape
        self.kv_cache, self.dtype = case.pages.data, case.query.dtype
        self.num_kv_heads = self.kv_cache.shape[1]
        self._k_scale, self._v_scale = case.pages.key_scale, case.pages.value_scale
        scoring = case.scoring
        sizes = num_heads, self.head_size, scoring.scale, self.num_kv_heads
        self.impl = AttentionImpl(*sizes, None, scoring.window, case.pages.format)

    def step(self, case):
        """Returns the output, and the query length at which each segment was launched."""
        from genesis_lab.patches.attention.paged import _backend, _segments

        batch = case.batch
        step = SimpleNamespace(
            query_start_loc=batch.query_start_loc,
            query_start_loc_cpu=batch.query_start_loc.cpu(),
            seq_lens=batch.seq_lens,
            block_table_tensor=batch.block_table,
            num_reqs=len(batch.seq_lens),
            num_actual_tokens=len(case.query),
            max_query_len=batch.max_query_len,
            max_seq_len=int(batch.seq_lens.max()),
        )
        segments = _segments.cut(step, MAX_DECODE_LEN)
        metadata = _backend.Metadata(segments, case.scoring.causal, batch.images)
        out = case.query.new_full(case.query.shape, torch.nan)
        self.impl.forward(self, case.query, None, None, self.kv_cache, metadata, out)
        return out, [segment.batch.max_query_len for segment in segments]


@pytest.mark.parametrize(
    ("requests", "launch_lens"),
    [
        ([(4, 300), (1, 9)], [4]),
        ([(2, 300), (4, 70), (20, 200), (130, 140)], [4, 32, 144]),
        # Out of vLLM's order, a decode is served with the prefill before it.
        ([(130, 130), (1, 200)], [144]),
    ],
)
def test_each_kind_of_request_gets_its_own_launch(requests, launch_lens):
    case = make_case(E4M3, requests, group_size=2, num_kv_heads=1, window=100)
    out, launched = Layer(case).step(case)
    assert launched == launch_lens
    assert_close(out, case.expected())


def test_a_query_whose_heads_alternate_with_gates():
    case = make_case(E4M3, [(4, 70)], group_size=2)
    gated = torch.cat([case.query, torch.full_like(case.query, torch.nan)], dim=-1)
    out, _ = Layer(case).step(replace(case, query=gated[..., :64]))
    assert_close(out, case.expected())


def test_a_prefills_images_follow_it_behind_the_decodes():
    images = [[[3, 30]], [[40, 70]]]
    case = make_case(INT8, [(1, 90), (50, 80)], group_size=2, num_kv_heads=1, images=images)
    assert_close(Layer(case).step(case)[0], case.expected())


@pytest.mark.skipif(torch.cuda.is_available(), reason="counts the interpreter's launches")
@pytest.mark.parametrize("head_size", [256, 512])
def test_serving_reaches_no_variant_that_the_warm_up_missed(monkeypatch, head_size):
    from genesis_lab.patches.attention.paged import _warm_up

    case = make_case(E4M3, [(1, 1)], head_size=head_size, num_kv_heads=4)
    layer = Layer(case)
    config = SimpleNamespace(
        compilation_config=SimpleNamespace(static_forward_context={"layer": layer}),
        scheduler_config=SimpleNamespace(max_num_seqs=12),
        model_config=SimpleNamespace(is_mm_prefix_lm=False),
    )
    monkeypatch.setattr(_warm_up, "max_decode_query_len", lambda _: MAX_DECODE_LEN)
    launched = variants.record(monkeypatch)
    _warm_up.warm_up(config)
    at_boot = set(launched)
    assert {"attend_split", "merge_splits", "_store_slot"} == set(dict(at_boot))
    for query_len in (1, 2, 3, 4, 5, 17, 100, 128, 129, 1000):
        for num_reqs in (1, 3, 12):
            starts = torch.arange(num_reqs + 1).int() * query_len
            batch = replace(
                case.batch,
                block_table=starts[1:, None],
                query_start_loc=starts,
                seq_lens=starts[1:],
                max_query_len=query_len,
            )
            query = case.query.expand(num_reqs * query_len, -1, -1).contiguous()
            layer.step(replace(case, query=query, batch=batch))
    assert launched == at_boot


# The bytes of a token: Gemma's global layers in two presets beside its sliding ones in INT8, and
# the 27B beside DFlash2.
@pytest.mark.parametrize(("compressed", "other"), [(3088, 8320), (1560, 8320), (1552, 4096)])
def test_a_wider_layer_fills_most_of_turboquants_page(compressed, other):
    block = compressed_block(64, compressed, other)
    other_block = fitting_block(block, block * compressed, other)
    assert block % other_block == 0
    assert 0.85 < other_block * other / (block * compressed) <= 1
