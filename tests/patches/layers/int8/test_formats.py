"""Each checkpoint format goes through vLLM's loader and packing, and meets its plain weights."""

import pytest
import torch
from safetensors.torch import load_file

from benchmarks import int4_checkpoint
from genesis_lab.overlay import engagement
from genesis_lab.patches.layers.int8 import prefill
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.patches.attention.turboquant.one_layer import DEVICE

ROWS = 32
FUSED = {
    "self_attn.qkv_proj": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attn.o_proj": ["self_attn.o_proj"],
    "mlp.gate_up_proj": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down_proj": ["mlp.down_proj"],
}


@pytest.mark.parametrize(
    ("format_", "group_size", "changes"),
    [
        ("gptq", 128, {}),
        ("gptq", -1, {}),
        ("awq", 32, {}),
        ("awq", 128, {}),
        ("auto-round", 128, {}),
        ("auto-round", 64, {"hidden_size": 192, "intermediate_size": 320}),
        ("compressed-tensors", 32, {}),
        ("compressed-tensors, asymmetric", 64, {}),
    ],
)
def test_each_layer_gives_what_its_plain_weights_do(
    load_int4, calibrated, tmp_path, format_, group_size, changes
):
    loaded = load_int4(format_, group_size, num_hidden_layers=1, **changes)
    assert prefill._has_int4_on_marlin(loaded)
    block = loaded.models[0].model.layers[0]
    originals = load_file(tmp_path / "plain" / "model.safetensors")
    torch.manual_seed(0)
    inputs, expected = {}, {}
    for name, parts in FUSED.items():
        weight = torch.cat([originals[f"model.layers.0.{part}.weight"] for part in parts])
        rounded = int4_checkpoint.round_weight(weight, format_, group_size)
        assert (rounded.scales < 0).any() == (format_ == "auto-round")
        inputs[name] = torch.randn(ROWS, weight.shape[1], device=DEVICE).half()
        expected[name] = inputs[name].float() @ rounded.plain().to(DEVICE).T

    def errors():
        outputs = {name: block.get_submodule(name)(x)[0] for name, x in inputs.items()}
        return [worst_row_error(outputs[name], expected[name]) for name in FUSED]

    assert max(errors()) < 2e-3
    _, left_out = calibrated(loaded, errors, GENESIS_GL7_MIN_ROWS=str(ROWS))
    assert max(errors()) < 1.5e-2
    assert not left_out and engagement.totals()["GL7"] == len(FUSED)
