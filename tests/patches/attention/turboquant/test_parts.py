"""A new attention patch plugs its part into the backend, which knows nothing of it."""

from types import SimpleNamespace

import pytest
import torch

from genesis_kernels.turboquant.layout import SlotLayout
from genesis_lab.overlay import warm_up
from genesis_lab.patches.attention.turboquant import _page_layout, _parts, decode
from tests.patches.attention.turboquant.one_layer import DEVICE, PRESET, run_step, step_errors


class ConstantPrefill:
    """A prefill part that records its calls, and writes sevens."""

    patch_id = "NEW"

    def __init__(self):
        self.calls = []

    def reserve_workspace(self, vllm_config, kv_cache_spec, layer_names):
        self.calls.append("reserve")

    def forward(self, impl, *, query, key, value, kv_cache, attn_metadata, out, centroids):
        self.calls.append(attn_metadata.seq_lens.tolist())
        out.fill_(7)

    def warm_up(self, layer):
        self.calls.append("warm up")


def recording_part(query_lens):
    """Returns a decode part that records the query length of each call, and uses our kernel."""
    from genesis_lab.patches.attention.turboquant import _tuned_attention

    def attend(*tensors, max_query_len, **options):
        query_lens.append(max_query_len)
        return _tuned_attention.attend(*tensors, max_query_len=max_query_len, **options)

    return _parts.DecodePart("NEW", attend)


def test_a_new_verification_part_gets_its_steps_and_is_counted(backend_with, config):
    backend = backend_with("P40")
    query_lens = []
    _parts.installed.register_verify(recording_part(query_lens))

    verify_errors, verify_engaged = step_errors(backend, config, [(4, 9)])
    decode_errors, decode_engaged = step_errors(backend, config, [(1, 9)])
    assert max(verify_errors + decode_errors) < 5e-3
    assert (verify_engaged, decode_engaged) == ({"NEW"}, {"P40"})
    assert query_lens == [4]


def test_a_new_decode_part_brings_the_backend_and_its_layout_without_p40(backend_with, config):
    decode.use_our_backend("NEW")
    _parts.installed.register_decode(recording_part([]))

    (error,), engaged = step_errors(backend_with(), config, [(1, 9)])
    assert error < 5e-3 and engaged == {"NEW"}
    assert _page_layout.layout_name(PRESET) == _page_layout.SUB_BLOCKS


def test_a_new_prefill_part_gets_the_requests_behind_the_decodes(backend_with, config):
    backend = backend_with("P40")
    prefill = ConstantPrefill()
    _parts.installed.register_prefill(prefill)

    out, expected, _ = run_step(backend, config, [(1, 9), (6, 11)])
    assert prefill.calls == ["reserve", [11]]
    assert (out[1:] == 7).all()
    torch.testing.assert_close(out[0].double(), expected[0], atol=2e-2, rtol=0)


def test_new_parts_are_warmed_up(backend_with, config, monkeypatch):
    backend = backend_with("P40")
    query_lens = []
    prefill = ConstantPrefill()
    _parts.installed.register_verify(recording_part(query_lens))
    _parts.installed.register_prefill(prefill)
    slot_size = SlotLayout.from_preset(PRESET, 64).slot_size
    layer = SimpleNamespace(
        impl=backend.get_impl_cls()(1, 64, 1.0, 1, kv_cache_dtype=PRESET),
        kv_cache=torch.zeros(2, 1, 16, slot_size, dtype=torch.uint8, device=DEVICE),
        dtype=torch.float16,
    )
    monkeypatch.setitem(config.compilation_config.static_forward_context, "layer", layer)
    monkeypatch.setattr(config.scheduler_config, "max_num_seqs", 1)

    warm_up.run(config)
    assert query_lens == [2, 3, 4] and prefill.calls == ["warm up"]


def test_a_further_change_to_the_pages_gets_a_name_of_its_own(backend_with):
    backend_with("P40")
    _page_layout.register(_page_layout.LayoutChange("NEW", "new-v1", applies_to=lambda _: True))
    assert _page_layout.layout_name(PRESET) == "genesis-blocks-v1+new-v1"


def test_two_patches_cannot_take_one_slot(backend_with):
    backend_with("P38")
    with pytest.raises(RuntimeError, match="NEW and P38 both replace TurboQuant's prefill"):
        _parts.installed.register_prefill(ConstantPrefill())
