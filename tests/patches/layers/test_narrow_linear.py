"""GL9, on a linear layer of vLLM's own."""

import copy

import pytest
import torch
from vllm.config import CUDAGraphMode
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.utils import cuda_unquantized_gemm

from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.patches.layers import narrow_linear
from tests.patches.layers.engagement_checks import assert_engages

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def patched(config, one_rank):
    """Returns a function that builds and patches a layer, and says why GL9 leaves it alone."""

    def build(num_inputs, num_outputs, *, bias=False, graphs=CUDAGraphMode.FULL_DECODE_ONLY):
        torch.manual_seed(0)
        layer = ReplicatedLinear(
            num_inputs, num_outputs, bias=bias, params_dtype=torch.float16, return_bias=False
        ).to(DEVICE)
        layer.weight.data.normal_(std=num_inputs**-0.5)
        # What vLLM picks on a GPU.
        layer.quant_method._gemm_impl = cuda_unquantized_gemm
        vllm_config = copy.deepcopy(config)
        vllm_config.compilation_config.cudagraph_mode = graphs
        narrow_linear.patch_layers(layer, vllm_config, vllm_config.model_config)
        return layer, narrow_linear.inapplicable_reason(LoadedModel((layer,), vllm_config))

    return build


def assert_is_the_product(call, weight, num_rows):
    x = torch.randn(num_rows, weight.shape[1], device=DEVICE).half()
    expected = (x.float() @ weight.float().T).half()
    torch.testing.assert_close(call(x), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("num_inputs", "num_outputs", "num_rows", "engages"),
    [(64, 3, 1, True), (64, 3, 32, True), (64, 3, 33, False), (5120, 256, 7, False)],
)
def test_only_a_small_product_leaves_cublas(patched, num_inputs, num_outputs, num_rows, engages):
    layer, reason = patched(num_inputs, num_outputs)
    assert reason is None
    with assert_engages({"GL9"} if engages else set()):
        assert_is_the_product(layer, layer.weight, num_rows)


@pytest.mark.parametrize(
    ("num_outputs", "options", "expected_reason"),
    [
        (257, {}, "no 16-bit layer of at most 256 outputs"),
        (3, {"bias": True}, "no 16-bit layer"),
        (3, {"graphs": CUDAGraphMode.NONE}, "without CUDA graphs"),
    ],
)
def test_what_does_not_suit_is_left_to_stock_with_the_reason(
    patched, num_outputs, options, expected_reason
):
    layer, reason = patched(64, num_outputs, **options)
    assert expected_reason in reason
    assert layer.quant_method._gemm_impl is cuda_unquantized_gemm


def test_a_compiled_layer_is_traced_once_and_stays_stocks(patched):
    layer, _ = patched(64, 3)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    with assert_engages(set()), torch._dynamo.config.patch(recompile_limit=1):
        for num_rows in (4, 100):
            assert_is_the_product(compiled, layer.weight, num_rows)
