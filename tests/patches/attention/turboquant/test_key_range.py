"""GL2, with vLLM told that the card has no e4m3."""

import pytest

from genesis_kernels.turboquant import reference
from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.overlay import ampere_path
from tests.patches.attention.turboquant.one_layer import (
    BLOCK_SIZE,
    DEVICE,
    relative_error,
    run_step,
)

FP8_KEYS = {"preset": "turboquant_k8v4", "key_spread": 4}
READERS = {
    "stock's decode": ((), (1, 9)),
    "stock's short continuation": ((), (2, 7)),
    "stock's long continuation": ((), (6, 11)),
    "our long continuation": (("P40",), (6, 11)),
    "our decode": (("P40",), (1, 9)),
    "our verification": (("P67",), (4, 9)),
}


def store_in_torch(key, value, kv_cache, slot_mapping, *_, **__):
    kv_cache[slot_mapping // BLOCK_SIZE, slot_mapping % BLOCK_SIZE] = reference.quantise(
        key, value, SlotLayout(key.shape[-1], 8, 4), None
    )


@pytest.fixture
def emulate_ampere(monkeypatch, low_continuation_threshold):
    # Restored after the test.
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "")
    monkeypatch.delenv("TRITON_OVERRIDE_ARCH")
    return ampere_path.install


@pytest.mark.parametrize("reader", READERS)
def test_stock_clips_keys_and_gl2_gives_what_a_newer_card_does(
    backend_with, config, emulate_ampere, monkeypatch, reader
):
    patches, request = READERS[reader]
    backend = backend_with()
    with monkeypatch.context() as interpreted:
        if DEVICE == "cpu":
            # The interpreter's own cast to e4m3 drops the carry when it rounds.
            store = "vllm.v1.attention.backends.turboquant_attn.triton_turboquant_store"
            interpreted.setattr(store, store_in_torch)
        newer_card = run_step(backend, config, [request], **FP8_KEYS).out
    emulate_ampere()
    clipped = run_step(backend, config, [request], **FP8_KEYS).out
    fixed, _, engaged = run_step(backend_with(*patches, "GL2"), config, [request], **FP8_KEYS)
    assert not relative_error(clipped, newer_card) < 0.2
    assert relative_error(fixed, newer_card) < 5e-3
    assert "GL2" in engaged


def test_gl2_leaves_coded_keys_and_newer_cards_alone(backend_with, config, emulate_ampere):
    backend = backend_with("GL2")
    assert run_step(backend, config, [(1, 3)], **FP8_KEYS).engaged == set()
    emulate_ampere()
    assert run_step(backend, config, [(1, 3)]).engaged == set()
