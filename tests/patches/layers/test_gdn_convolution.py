"""GL10 behind the name by which Qwen's GDN layers call their convolution."""

import pytest
import torch

from genesis_kernels.gdn import reference
from genesis_lab.patches.layers.gdn_convolution import UPDATE_NAME, patch_update
from tests.kernels.test_gdn_convolution import draw
from tests.patches.layers.engagement_checks import assert_engages, engagement_count

STOCKS_RESULT = object()


@pytest.fixture
def update(monkeypatch):
    """Returns a function that calls the patched name as a step with drafts does."""
    from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as gdn

    monkeypatch.setattr(gdn, UPDATE_NAME, lambda *args, **kwargs: STOCKS_RESULT)
    # A drafter's load patches a second time.
    patch_update()
    patch_update()

    def call(step, bias=None, activation="silu"):
        return gdn.causal_conv1d_update(
            step["x"],
            step["states"],
            step["weight"],
            bias,
            activation,
            conv_state_indices=step["state_indices"],
            num_accepted_tokens=step["num_accepted"],
            query_start_loc=step["query_start_loc"],
            max_query_len=4,
            validate_data=False,
        )

    return call


def test_a_step_with_drafts_reaches_our_kernel_once(update):
    step, expected = draw(40, 4, 4, True), draw(40, 4, 4, True)
    reference.convolve_drafts_(**expected)
    count_before = engagement_count("GL10")
    torch.testing.assert_close(update(step), expected["x"], rtol=0.02, atol=0.07)
    assert torch.equal(step["states"], expected["states"])
    assert engagement_count("GL10") == count_before + 1


def test_any_other_step_is_stocks(update):
    step = draw(40, 4, 4, True)
    with assert_engages(set()):
        assert update(step | {"num_accepted": None}) is STOCKS_RESULT
        assert update(step | {"states": step["states"].float()}) is STOCKS_RESULT
        assert update(step, bias=step["weight"][:, 0]) is STOCKS_RESULT
        assert update(step, activation=None) is STOCKS_RESULT
