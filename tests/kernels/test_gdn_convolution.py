"""The convolution over drafts against its reference, and against vLLM's kernel."""

import pytest
import torch

from genesis_kernels.gdn import convolution, reference

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16
# Channels, width and the longest block.
SHAPES = [(40, 4, 4), (300, 4, 8), (16, 2, 3), (16, 5, 6)]
SHAPES += [pytest.param((10240, 4, 8), marks=pytest.mark.gpu)]


def draw(num_channels, width, max_query_len, channels_last):
    """Returns a full block, a short one, a padded request, an empty one, and a single token."""
    torch.manual_seed(0)
    lengths = torch.tensor([0, max_query_len, 2, 2, 0, 1])
    state_len = width - 2 + max_query_len
    # As in a server, the inputs are some of a wider projection's columns.
    projection = torch.randn(int(lengths.sum()) + 1, num_channels + 16, device=DEVICE).to(DTYPE)
    states = torch.randn(6, state_len, num_channels, device=DEVICE).to(DTYPE).transpose(1, 2)
    state_indices = torch.tensor([[4, 9], [1, 9], [0, 9], [2, 9], [5, 9]])
    return {
        "x": projection[:, :num_channels],
        "states": states if channels_last else states.contiguous(),
        "weight": torch.randn(num_channels, width, device=DEVICE).to(DTYPE),
        "state_indices": state_indices.to(DEVICE, torch.int32)[:, 0],
        "num_accepted": torch.tensor([2, max_query_len, 1, 2, 1]).to(DEVICE, torch.int32),
        "query_start_loc": lengths.cumsum(0).to(DEVICE, torch.int32),
    }


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("channels_last", [True, False])
def test_outputs_and_states_match_the_reference(shape, channels_last):
    actual, expected = draw(*shape, channels_last), draw(*shape, channels_last)
    convolution.convolve_drafts_(**actual, max_query_len=shape[2])
    reference.convolve_drafts_(**expected)
    epsilon = torch.finfo(DTYPE).eps
    torch.testing.assert_close(actual["x"], expected["x"], rtol=2 * epsilon, atol=8 * epsilon)
    assert torch.equal(actual["states"], expected["states"])
    assert not torch.equal(actual["states"], draw(*shape, channels_last)["states"])


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_outputs_and_states_are_vllms_in_every_bit(shape):
    from vllm.model_executor.layers.mamba.ops.causal_conv1d import causal_conv1d_update

    ours, stock = draw(*shape, True), draw(*shape, True)
    convolution.convolve_drafts_(**ours, max_query_len=shape[2])
    causal_conv1d_update(
        stock["x"],
        stock["states"],
        stock["weight"],
        activation="silu",
        conv_state_indices=stock["state_indices"],
        num_accepted_tokens=stock["num_accepted"],
        query_start_loc=stock["query_start_loc"],
        max_query_len=shape[2],
    )
    assert torch.equal(ours["x"], stock["x"])
    assert torch.equal(ours["states"], stock["states"])
