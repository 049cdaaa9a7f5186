"""PN14, by the addresses that a decode step forms in its page table."""

import pytest
import torch

from genesis_kernels.turboquant import programs
from genesis_lab.overlay.hooks import around, around_launch
from tests.patches.attention.turboquant.one_layer import PAGE, step

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="watches Triton's interpreter")


@pytest.fixture
def overrun(backend_with, monkeypatch):
    """How many entries past the page table's end any lane has pointed, masked or not."""
    from triton.runtime.interpreter import InterpreterBuilder
    from vllm.v1.attention.ops import triton_turboquant_decode

    tables, past = [], []

    def note_table(launch, *args, **options):
        tables.append(args[2])
        launch(*args, **options)

    def note_addresses(load, builder, pointers, *args, **options):
        if tables and 0 <= int(pointers.data.min()) - tables[-1].data_ptr() < tables[-1].nbytes:
            last = int(pointers.data.max()) - tables[-1].data_ptr()
            past.append(max(last // 4 + 1 - tables[-1].numel(), 0))
        return load(builder, pointers, *args, **options)

    for owner, name in (InterpreterBuilder, "create_masked_load"), (programs, "attend_split"):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    around(InterpreterBuilder, "create_masked_load")(note_addresses)
    around_launch(programs, "attend_split")(note_table)
    around_launch(triton_turboquant_decode, "_tq_decode_stage1")(note_table)
    return past


@pytest.mark.parametrize(
    ("patches", "entries_past", "engages"),
    [((), 1, set()), (("P13",), 0, {"PN14"}), (("P40",), 0, {"P40"})],
    ids=str,
)
def test_a_request_that_nearly_fills_its_row(
    backend_with, config, overrun, patches, entries_past, engages
):
    # Two splits of 15 and 15 tokens: the last tile of 32 lanes starts at token 15.
    tile = {"VLLM_TQ_DECODE_BLOCK_KV": "32"}
    (error,), engaged = step(backend_with(*patches, **tile), config, [(1, 2 * PAGE - 2)])
    assert error < 5e-3
    assert (max(overrun), engaged - {"P18b"}) == (entries_past, engages)
