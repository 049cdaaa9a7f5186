"""GL12 behind Qwen3.6's own norm layer, beside stock's Triton kernel."""

import pytest
import torch

from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.patches.layers import decode_norm
from tests.kernels.test_norm import DEVICE, DTYPE, draw
from tests.patches.layers.engagement_checks import assert_engages, engagement_count

HIDDEN_SIZE = 320


@pytest.fixture
def layer(monkeypatch):
    from vllm.models.qwen3_5.nvidia import model

    monkeypatch.setattr(model, decode_norm.NORM_NAME, model.gemma_add_rms_norm)
    norm = model.Qwen3_5RMSNorm(HIDDEN_SIZE).to(DEVICE, DTYPE).requires_grad_(False)
    norm.weight.copy_(draw(1, HIDDEN_SIZE)[2])
    norm.use_flashinfer = False
    return norm


@pytest.mark.parametrize(("num_rows", "count"), [(4, 1), (64, 1), (65, 0)])
def test_a_decode_step_gets_stocks_result_from_our_kernel(layer, num_rows, count):
    expected, expected_residual = layer(*draw(num_rows, HIDDEN_SIZE)[:2])
    # A drafter's load patches a second time.
    decode_norm.patch_norm()
    decode_norm.patch_norm()
    count_before = engagement_count("GL12")
    actual, residual = layer(*draw(num_rows, HIDDEN_SIZE)[:2])
    assert engagement_count("GL12") == count_before + count
    torch.testing.assert_close(actual, expected, rtol=torch.finfo(DTYPE).eps, atol=1e-6)
    assert torch.equal(residual, expected_residual)


def test_the_first_norm_has_no_residual_and_is_stocks(layer):
    x, _, _ = draw(4, HIDDEN_SIZE)
    expected = layer(x)
    decode_norm.patch_norm()
    with assert_engages(set()):
        assert torch.equal(layer(x), expected)


def test_batch_invariance_keeps_one_kernel_for_every_step(layer, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    decode_norm.patch_norm()
    with assert_engages(set()):
        layer(*draw(4, HIDDEN_SIZE)[:2])
    assert "batch invariance" in decode_norm.inapplicable_reason(LoadedModel((layer,), None))


def test_it_does_not_apply_beside_flashinfer_or_to_another_model(layer):
    assert decode_norm.inapplicable_reason(LoadedModel((layer,), None)) is None
    layer.use_flashinfer = True
    assert "FlashInfer" in decode_norm.inapplicable_reason(LoadedModel((layer,), None))
    assert "not Qwen" in decode_norm.inapplicable_reason(LoadedModel((torch.nn.ReLU(),), None))
