"""The in-place SwiGLU against its reference: interpreted on a CPU, compiled on a GPU."""

import pytest
import torch

from genesis_kernels.swiglu import in_place, reference

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16
SHAPES = [(1, 64), (3, 80), (600, 128), (2, 150, 64)]


@pytest.mark.parametrize(
    "shape", [*SHAPES, pytest.param((4128, 2 * 17408), marks=pytest.mark.gpu)], ids=str
)
def test_the_result_matches_torch_and_reuses_the_input_buffer(shape):
    torch.manual_seed(0)
    gate_up = (4 * torch.randn(shape, device=DEVICE)).to(DTYPE)
    expected = reference.swiglu(gate_up)
    in_place.silu_and_mul_(gate_up)
    result = in_place.output_view(gate_up)
    assert result.is_contiguous() and result.data_ptr() == gate_up.data_ptr()
    torch.testing.assert_close(result, expected, rtol=2 * torch.finfo(DTYPE).eps, atol=1e-6)
