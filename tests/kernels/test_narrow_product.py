"""The narrow product against its reference: interpreted on a CPU, compiled on a GPU."""

import pytest
import torch

from genesis_kernels.narrow import product, reference

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16
# Rows, outputs and inputs.
SHAPES = [(1, 1, 64), (5, 6, 1100), (16, 3, 2048)]
QWEN_SHAPES = [(8, 96, 5120), (4, 256, 2048)]


@pytest.mark.parametrize(
    "shape",
    [*SHAPES, *(pytest.param(shape, marks=pytest.mark.gpu) for shape in QWEN_SHAPES)],
    ids=str,
)
def test_the_product_is_the_exact_one_rounded_once(shape):
    num_rows, num_outputs, num_inputs = shape
    torch.manual_seed(0)
    x = torch.randn(num_rows, num_inputs, device=DEVICE).to(DTYPE)
    weight = torch.randn(num_outputs, num_inputs, device=DEVICE).to(DTYPE)
    actual = product.linear(x, weight)
    assert actual.dtype == DTYPE
    torch.testing.assert_close(
        actual.double(), reference.linear(x, weight), rtol=torch.finfo(DTYPE).eps / 2, atol=1e-4
    )


def test_a_row_does_not_depend_on_the_others():
    torch.manual_seed(0)
    x = torch.randn(6, 300, device=DEVICE).to(DTYPE)
    weight = torch.randn(4, 300, device=DEVICE).to(DTYPE)
    alone = product.linear(x[5:].clone(), weight)
    x[:5] = torch.nan
    assert torch.equal(product.linear(x, weight)[5:], alone)
