"""The norm against its reference: interpreted on a CPU, compiled on a GPU."""

import pytest
import torch

from genesis_kernels.norm import reference
from genesis_kernels.norm.residual import add_rms_norm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16
EPS = 1e-6


def draw(num_rows, hidden_size):
    """Returns x, the residual and the weight. The residual has an outlier, and a row sums to 0."""
    torch.manual_seed(0)
    x, residual = torch.randn(2, num_rows, hidden_size, device=DEVICE).to(DTYPE)
    residual[:, 3] = 3000
    x[-1] = -residual[-1]
    return x, residual, torch.randn(hidden_size, device=DEVICE).to(DTYPE)


@pytest.mark.parametrize("shape", [(2, 64), (3, 2048), (8, 5120)], ids=str)
def test_the_norm_and_the_residual_match_the_reference(shape):
    x, residual, weight = draw(*shape)
    expected_residual = residual.clone()
    expected = reference.add_rms_norm(x, expected_residual, weight, EPS)
    actual = add_rms_norm(x, residual, weight, EPS)
    torch.testing.assert_close(actual.double(), expected, rtol=torch.finfo(DTYPE).eps, atol=1e-6)
    assert torch.equal(residual, expected_residual)
    assert torch.equal(x, draw(*shape)[0])
