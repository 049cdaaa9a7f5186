"""PN14, by the addresses that a decode step forms in its block table."""

import pytest
import torch

from genesis_kernels.attention import programs
from genesis_lab.overlay.hooks import around, around_launch
from tests.patches.attention.turboquant.one_layer import BLOCK_SIZE, step_errors

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="watches Triton's interpreter")


@pytest.fixture
def overruns(backend_with, monkeypatch):
    """Records how many entries past the block table's end each load points, masked or not."""
    from triton.runtime.interpreter import InterpreterBuilder
    from vllm.v1.attention.ops import triton_turboquant_decode

    block_tables = []
    entries_past_end = []

    def record_our_table(launch, **arguments):
        block_tables.append(arguments["p_block_table"])
        launch(**arguments)

    def record_stock_table(launch, query, kv_cache, block_table, *args, **options):
        block_tables.append(block_table)
        launch(query, kv_cache, block_table, *args, **options)

    def record_addresses(load, builder, pointers, *args, **options):
        if (
            block_tables
            and 0
            <= int(pointers.data.min()) - block_tables[-1].data_ptr()
            < block_tables[-1].nbytes
        ):
            last = int(pointers.data.max()) - block_tables[-1].data_ptr()
            entries_past_end.append(max(last // 4 + 1 - block_tables[-1].numel(), 0))
        return load(builder, pointers, *args, **options)

    for owner, name in (InterpreterBuilder, "create_masked_load"), (programs, "attend_split"):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    around(InterpreterBuilder, "create_masked_load")(record_addresses)
    around_launch(programs, "attend_split")(record_our_table)
    around_launch(triton_turboquant_decode, "_tq_decode_stage1")(record_stock_table)
    return entries_past_end


@pytest.mark.parametrize(
    ("patches", "entries_past", "expected_engaged"),
    [((), 1, set()), (("P13",), 0, {"PN14"}), (("P40",), 0, {"P40"})],
    ids=str,
)
def test_a_request_that_nearly_fills_its_row(
    backend_with, config, overruns, patches, entries_past, expected_engaged
):
    # Two splits of 15 and 15 tokens: the last tile of 32 lanes starts at token 15.
    tile = {"VLLM_TQ_DECODE_BLOCK_KV": "32"}
    (error,), engaged = step_errors(
        backend_with(*patches, **tile), config, [(1, 2 * BLOCK_SIZE - 2)]
    )
    assert error < 5e-3
    assert (max(overruns), engaged - {"P18b"}) == (entries_past, expected_engaged)
