"""P23, P24 and P81, at vLLM's own call sites and with the inputs of their grids."""

import importlib

import pytest
import torch

from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around, around_launch
from genesis_lab.patches.layers import _tiles, moe_launch
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.patches.attention.turboquant.one_layer import DEVICE

LINEAR = {"outputs": 256, "inputs": 256}
EXPERTS = {"experts": 16, "used": 2, "width": 128, "hidden": 256}


def engaged(patch_id):
    return engagement.totals().get(patch_id, 0)


@pytest.mark.parametrize(
    ("patches", "rows", "table", "launch"),
    [
        ((), 1, {}, (64, 128, 2)),
        (("P81",), 8, {}, (16, 128, 3)),
        (("P81",), 9, {}, (64, 128, 2)),
        (("P81",), 3, {"tile_outputs": 32, "stages": 4}, (16, 32, 4)),
        (("P81",), 17, {"tile_outputs": 32}, (64, 128, 2)),
    ],
    ids=str,
)
def test_p81_shrinks_the_tile_of_a_few_rows(switch_on, monkeypatch, patches, rows, table, launch):
    work, seen = all_kernels()["fp8-matmul"](LINEAR | {"rows": rows}, None, DEVICE), []
    name = "_w8a8_triton_block_scaled_mm"
    monkeypatch.setattr(work.vllm, name, getattr(work.vllm, name))
    monkeypatch.setattr(work.vllm, "get_device_name_as_file_name", lambda: "untuned")

    @around_launch(work.vllm, name)
    def note(stock, *args, **config):
        seen.append((config["BLOCK_SIZE_M"], config["BLOCK_SIZE_N"], config["num_stages"]))
        stock(*args, **config)

    switch_on(*patches, table=[("fp8-matmul", LINEAR | {"rows": 16}, table)])
    before, rival = engaged("P81"), work.rivals()["stock"]()
    inputs = rival.draw()
    assert worst_row_error(rival.run(inputs), work.reference(inputs)) < work.tolerance
    assert seen == [launch]
    assert engaged("P81") - before == (launch != (64, 128, 2))


@pytest.mark.parametrize("kind", ["bf16", "fp8"])
@pytest.mark.parametrize("rows", [1, 4])
def test_p24_overlays_the_table_on_stocks_rule(switch_on, monkeypatch, kind, rows):
    callers = [importlib.import_module(name) for name in moe_launch.CALLERS]
    for module in callers:
        monkeypatch.setattr(module, "try_get_optimal_moe_config", module.try_get_optimal_moe_config)
    monkeypatch.setattr(callers[0], "get_device_name_as_file_name", lambda: "untuned")
    dtype, block = ("fp8_w8a8", [128, 128]) if kind == "fp8" else (None, None)

    def configs(tokens):
        sizes = (16, 256, 256), (16, 256, 128), 2
        return [m.try_get_optimal_moe_config(*sizes, dtype, tokens, block) for m in callers]

    shape, settings = EXPERTS | {"format": kind}, {"tile_outputs": 32, "warps": 2, "stages": 5}
    stock, larger = configs(rows), configs(5)
    switch_on("P24", table=[("moe", shape | {"rows": 4}, settings)])
    before = engaged("P24")
    assert configs(rows) == [config | _tiles.for_vllm(settings) for config in stock] != stock
    assert configs(5) == larger
    assert engaged("P24") - before == 2

    work = all_kernels()["moe"](shape | {"rows": rows}, None, DEVICE)
    inputs = work.draw()
    result = work.run(inputs, _tiles.from_vllm(configs(rows)[0]))
    assert worst_row_error(result, work.reference(inputs)) < work.tolerance


@pytest.fixture
def reductions(monkeypatch):
    """What reaches Marlin's C++ ops. Without a GPU there are none, and a recorder stands in."""
    from vllm import _custom_ops

    seen = []
    real = getattr(torch.ops._C, "marlin_gemm", None) if DEVICE == "cuda" else lambda *_: None
    monkeypatch.setattr(torch.ops._C, "marlin_gemm", real, raising=False)
    around(torch.ops._C, "marlin_gemm")(lambda op, *args: seen.append(args[-2]) or op(*args))

    def experts(**arguments):
        seen.append(arguments["use_fp32_reduce"])

    monkeypatch.setattr(_custom_ops, "moe_wna16_marlin_gemm", experts)
    return seen


@pytest.mark.parametrize(
    ("variables", "in_table", "dense", "experts"),
    [
        ({}, False, True, True),
        ({"GENESIS_ENABLE_P23": "1"}, False, False, True),
        ({"VLLM_MARLIN_FP32_REDUCE": "0"}, True, False, False),
        ({"VLLM_MARLIN_FP32_REDUCE": "On"}, False, True, True),
    ],
    ids=str,
)
def test_p23_reaches_the_launch(switch_on, reductions, variables, in_table, dense, experts):
    from vllm import _custom_ops
    from vllm.model_executor.layers.quantization.utils import marlin_utils
    from vllm.scalar_type import scalar_types

    shape = {"format": "int4", "outputs": 256, "inputs": 4096, "rows": 8}
    switch_on(table=[("marlin", shape, {"fp32_reduce": in_table})], **variables)
    if DEVICE == "cuda":
        work = all_kernels()["marlin"](shape, None, DEVICE)
        inputs = work.draw()
        result = work.run(inputs, work.default())
        assert worst_row_error(result, work.reference(inputs)) < work.tolerance
    else:
        sizes = scalar_types.uint4b8.id, 8, 256, 4096
        marlin_utils._marlin_gemm(*[torch.empty(0)] * 7, *sizes, use_fp32_reduce=True)
    _custom_ops.moe_wna16_marlin_gemm(use_fp32_reduce=True)
    assert reductions == [dense, experts]
