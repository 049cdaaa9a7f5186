"""PN59 behind vLLM's own entry to its Triton GDN prefill."""

import pytest
import torch

from genesis_lab.overlay import engagement
from genesis_lab.patches.layers.gdn_prefill import FORWARD_NAME, patch_chunk_forward
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.kernels.test_gdn_prefill import SCALE, TOLERANCE, random_batch, run_reference


@pytest.fixture
def chunk_module(monkeypatch):
    """Returns vLLM's module of chunked prefill, and restores its forward pass after the test."""
    from vllm.third_party.flash_linear_attention.ops import chunk

    monkeypatch.setattr(chunk, FORWARD_NAME, getattr(chunk, FORWARD_NAME))
    return chunk


def run_vllm_prefill(chunk_module, batch, **options):
    out, final_state = chunk_module.chunk_gated_delta_rule(
        *(tensor[None] for tensor in batch.tokens),
        scale=SCALE,
        initial_state=batch.initial_state,
        output_final_state=True,
        cu_seqlens=batch.cu_seqlens,
        **options,
    )
    return out[0], final_state


def test_vllms_call_reaches_our_kernel_with_its_checkpoints(chunk_module):
    # A drafter's load patches a second time.
    patch_chunk_forward()
    patch_chunk_forward()
    batch = random_batch([100, 7])
    count_before = engagement.totals().get("PN59", 0)
    checkpoint_state = torch.zeros_like(batch.initial_state)
    offsets = batch.cu_seqlens.new_tensor([64, 0])
    actual = run_vllm_prefill(
        chunk_module, batch, checkpoint_state=checkpoint_state, checkpoint_offsets=offsets
    )
    assert worst_row_error(actual, run_reference(batch)) < TOLERANCE
    assert checkpoint_state[0].all() and not checkpoint_state[1].any()
    assert engagement.totals()["PN59"] == count_before + 1


def test_an_unsupported_head_size_falls_back_to_stock(chunk_module, monkeypatch):
    def negate_values(v, **_):
        return None, -v, None, None, None, None, None

    batch = random_batch([5], heads=1, key_size=48, value_size=48)
    monkeypatch.setattr(chunk_module, FORWARD_NAME, negate_values)
    patch_chunk_forward()
    out, _ = run_vllm_prefill(chunk_module, batch)
    assert torch.equal(out, -batch.tokens.value)


@pytest.mark.gpu
def test_it_takes_less_memory_than_stock_for_the_same_result(chunk_module):
    batch = random_batch([2048], key_heads=16, heads=48, key_size=128, value_size=128)

    def result_and_peak_bytes():
        torch.cuda.reset_peak_memory_stats()
        allocated_before = torch.cuda.memory_allocated()
        result = run_vllm_prefill(chunk_module, batch)
        return result, torch.cuda.max_memory_allocated() - allocated_before

    stock_result, stock_peak = result_and_peak_bytes()
    patch_chunk_forward()
    patched_result, patched_peak = result_and_peak_bytes()
    assert worst_row_error(patched_result, stock_result) < TOLERANCE
    assert patched_peak < stock_peak
