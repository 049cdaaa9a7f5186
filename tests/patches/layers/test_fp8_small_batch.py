"""P81 at vLLM's own call site, with the inputs of its grid."""

from typing import NamedTuple

import pytest
import torch

from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.overlay.hooks import around_launch
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.patches.layers.engagement_checks import engagement_count

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPE = {"outputs": 256, "inputs": 256}


class Launch(NamedTuple):
    block_m: int
    block_n: int
    num_stages: int


STOCK_LAUNCH = Launch(64, 128, 2)


@pytest.mark.parametrize(
    ("patch_ids", "rows", "table_settings", "expected"),
    [
        ((), 1, {}, STOCK_LAUNCH),
        (("P81",), 8, {}, Launch(16, 128, 3)),
        (("P81",), 9, {}, STOCK_LAUNCH),
        (("P81",), 3, {"tile_outputs": 32, "stages": 4}, Launch(16, 32, 4)),
        (("P81",), 17, {"tile_outputs": 32}, STOCK_LAUNCH),
    ],
    ids=str,
)
def test_p81_shrinks_the_tile_of_a_small_batch(
    switch_on, monkeypatch, patch_ids, rows, table_settings, expected
):
    kernel = all_kernels()["fp8-matmul"](SHAPE | {"rows": rows}, None, DEVICE)
    fp8_utils = kernel.fp8_utils
    kernel_name = "_w8a8_triton_block_scaled_mm"
    monkeypatch.setattr(fp8_utils, kernel_name, getattr(fp8_utils, kernel_name))
    monkeypatch.setattr(fp8_utils, "get_device_name_as_file_name", lambda: "untuned")
    launches = []

    @around_launch(fp8_utils, kernel_name)
    def record_launch(stock, *args, **config):
        launches.append(
            Launch(config["BLOCK_SIZE_M"], config["BLOCK_SIZE_N"], config["num_stages"])
        )
        stock(*args, **config)

    switch_on(*patch_ids, table=[("fp8-matmul", SHAPE | {"rows": 16}, table_settings)])
    count_before = engagement_count("P81")
    vllm_call = kernel.rivals()["stock"]()
    inputs = vllm_call.draw()
    assert worst_row_error(vllm_call.run(inputs), kernel.reference(inputs)) < kernel.tolerance
    assert launches == [expected]
    assert engagement_count("P81") - count_before == (0 if expected == STOCK_LAUNCH else 1)
