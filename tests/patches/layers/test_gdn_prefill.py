"""PN59 behind vLLM's own entry to its Triton GDN prefill."""

import pytest
import torch

from genesis_kernels.gdn import reference
from genesis_lab.overlay import engagement
from genesis_lab.patches.layers import gdn_prefill
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.kernels.test_gdn_prefill import SCALE, TOLERANCE, batch


@pytest.fixture
def chunk(monkeypatch):
    from vllm.third_party.flash_linear_attention.ops import chunk

    monkeypatch.setattr(chunk, gdn_prefill.FUNCTION, getattr(chunk, gdn_prefill.FUNCTION))
    return chunk


def through_vllm(chunk, inputs, **more):
    *tokens, starts, state = inputs
    out, final_state = chunk.chunk_gated_delta_rule(
        *(x[None] for x in tokens), SCALE, state, True, cu_seqlens=starts, **more
    )
    return out[0], final_state


def test_vllms_call_reaches_our_kernel_with_its_checkpoints(chunk):
    gdn_prefill.route()
    gdn_prefill.route()
    inputs, before = batch([100, 7]), engagement.totals().get("PN59", 0)
    saved, at = torch.zeros_like(inputs[-1]), inputs[-2].new_tensor([64, 0])
    got = through_vllm(chunk, inputs, checkpoint_state=saved, checkpoint_offsets=at)
    assert worst_row_error(got, reference.prefill(*inputs, scale=SCALE)) < TOLERANCE
    assert saved[0].all() and not saved[1].any()
    assert engagement.totals()["PN59"] == before + 1


def test_a_head_size_beyond_the_kernel_is_left_to_stock(chunk, monkeypatch):
    inputs = batch([5], sizes=(1, 1, 48, 48))
    monkeypatch.setattr(chunk, gdn_prefill.FUNCTION, lambda v, **_: (None, -v, *[None] * 5))
    gdn_prefill.route()
    assert torch.equal(through_vllm(chunk, inputs)[0], -inputs[2])


@pytest.mark.gpu
def test_it_takes_less_memory_than_stock_for_the_same_answer(chunk):
    inputs = batch([2048], sizes=(16, 48, 128, 128))

    def measured():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return through_vllm(chunk, inputs), torch.cuda.max_memory_allocated() - before

    stocks, stocks_peak = measured()
    gdn_prefill.route()
    ours, our_peak = measured()
    assert worst_row_error(ours, stocks) < TOLERANCE
    assert our_peak < stocks_peak
