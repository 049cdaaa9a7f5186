"""P23 at vLLM's own call sites, with the inputs of its grid."""

import pytest
import torch

from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.overlay.hooks import around
from genesis_lab.studies.tuning.workers.checking import worst_row_error

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def fp32_reduce_flags(monkeypatch):
    """Records the `use_fp32_reduce` that reaches Marlin's C++ ops, which are stubs on a CPU."""
    from vllm import _custom_ops

    flags = []
    dense_op = getattr(torch.ops._C, "marlin_gemm", None) if DEVICE == "cuda" else lambda *_: None
    monkeypatch.setattr(torch.ops._C, "marlin_gemm", dense_op, raising=False)

    @around(torch.ops._C, "marlin_gemm")
    def record_dense(op, *args):
        *_, use_fp32_reduce, _is_zp_float = args
        flags.append(use_fp32_reduce)
        return op(*args)

    def record_moe(use_fp32_reduce):
        flags.append(use_fp32_reduce)

    monkeypatch.setattr(_custom_ops, "moe_wna16_marlin_gemm", record_moe)
    return flags


@pytest.mark.parametrize(
    ("variables", "table_value", "expected_dense", "expected_moe"),
    [
        ({}, False, True, True),
        ({"GENESIS_ENABLE_P23": "1"}, False, False, True),
        ({"VLLM_MARLIN_FP32_REDUCE": "0"}, True, False, False),
        ({"VLLM_MARLIN_FP32_REDUCE": "On"}, False, True, True),
    ],
    ids=str,
)
def test_p23_reaches_the_launch(
    switch_on, fp32_reduce_flags, variables, table_value, expected_dense, expected_moe
):
    from vllm import _custom_ops
    from vllm.model_executor.layers.quantization.utils import marlin_utils
    from vllm.scalar_type import scalar_types

    shape = {"format": "int4", "outputs": 256, "inputs": 4096, "rows": 8}
    switch_on(table=[("marlin", shape, {"fp32_reduce": table_value})], **variables)
    if DEVICE == "cuda":
        kernel = all_kernels()["marlin"](shape, None, DEVICE)
        inputs = kernel.draw()
        result = kernel.run(inputs, kernel.default())
        assert worst_row_error(result, kernel.reference(inputs)) < kernel.tolerance
    else:
        unused_tensors = [torch.empty(0)] * 7
        marlin_utils._marlin_gemm(
            *unused_tensors,
            b_q_type_id=scalar_types.uint4b8.id,
            size_m=shape["rows"],
            size_n=shape["outputs"],
            size_k=shape["inputs"],
            use_fp32_reduce=True,
        )
    _custom_ops.moe_wna16_marlin_gemm(use_fp32_reduce=True)
    assert fp32_reduce_flags == [expected_dense, expected_moe]
