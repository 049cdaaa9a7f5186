"""P24 at vLLM's own call sites, with the inputs of its grid."""

import importlib

import pytest
import torch

from genesis_lab.catalogue.registry import all_kernels
from genesis_lab.patches.layers import _tiles, moe_launch
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.patches.layers.engagement_checks import engagement_count

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPE = {"experts": 16, "used": 2, "width": 128, "hidden": 256}


@pytest.mark.parametrize("weight_format", ["bf16", "fp8"])
@pytest.mark.parametrize("rows", [1, 4])
def test_p24_overrides_stocks_config_from_the_table(switch_on, monkeypatch, weight_format, rows):
    callers = [importlib.import_module(name) for name in moe_launch.CALLER_MODULES]
    for module in callers:
        monkeypatch.setattr(module, "try_get_optimal_moe_config", module.try_get_optimal_moe_config)
    monkeypatch.setattr(callers[0], "get_device_name_as_file_name", lambda: "untuned")
    is_fp8 = weight_format == "fp8"

    def configs(num_tokens):
        return [
            module.try_get_optimal_moe_config(
                w1_shape=(16, 256, 256),
                w2_shape=(16, 256, 128),
                top_k=2,
                dtype="fp8_w8a8" if is_fp8 else None,
                M=num_tokens,
                block_shape=[128, 128] if is_fp8 else None,
            )
            for module in callers
        ]

    shape = SHAPE | {"format": weight_format}
    settings = {"tile_outputs": 32, "warps": 2, "stages": 5}
    stock_configs = configs(rows)
    stock_configs_beyond_table = configs(5)
    switch_on("P24", table=[("moe", shape | {"rows": 4}, settings)])
    count_before = engagement_count("P24")
    expected = [config | _tiles.to_vllm_config(settings) for config in stock_configs]
    assert configs(rows) == expected != stock_configs
    assert configs(5) == stock_configs_beyond_table
    assert engagement_count("P24") - count_before == 2

    kernel = all_kernels()["moe"](shape | {"rows": rows}, None, DEVICE)
    inputs = kernel.draw()
    result = kernel.run(inputs, _tiles.from_vllm_config(configs(rows)[0]))
    assert worst_row_error(result, kernel.reference(inputs)) < kernel.tolerance
