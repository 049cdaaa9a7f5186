"""Which steps and layers GL7 takes, and the memory that it asks for."""

import copy
import logging
from types import SimpleNamespace

import pytest
import torch
from vllm.model_executor.models.qwen3_moe import Qwen3MoeMLP

from genesis_lab.catalogue.plan import resolve
from genesis_lab.errors import InputError
from genesis_lab.overlay import applicability, engagement
from genesis_lab.patches.layers import _memory
from genesis_lab.patches.layers.int8 import _calibration, _layers, _worker, prefill
from genesis_lab.studies.tuning.workers.checking import worst_row_error
from tests.patches.attention.turboquant.one_layer import DEVICE

ROWS = 40
FORCED = {"GENESIS_GL7_MIN_ROWS": str(ROWS)}
GIB = 2**30
LARGE = {"outputs": 34816, "inputs": 5120}


@pytest.fixture
def loaded(load_int4):
    return load_int4(num_hidden_layers=1)


@pytest.fixture
def mlp(loaded):
    return loaded.models[0].model.layers[0].mlp


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(ROWS, 256, device=DEVICE).half()


@pytest.fixture(autouse=True)
def no_autograd():
    with torch.no_grad():
        yield


def products():
    return engagement.totals().get("GL7", 0)


def test_a_shorter_step_is_marlins_to_the_bit(loaded, mlp, calibrated, x):
    stock = mlp(x[1:])
    calibrated(loaded, lambda: mlp(x), **FORCED)
    assert torch.equal(mlp(x[1:]), stock) and products() == 0


def test_the_activation_is_part_of_the_first_product(loaded, mlp, calibrated, x):
    stock = mlp(x)
    calibrated(loaded, lambda: mlp(x), **FORCED)
    mlp.act_fn.register_forward_hook(lambda *_: pytest.fail("the activation ran by itself"))
    assert 1e-3 < worst_row_error(mlp(x), stock) < 3e-2
    assert products() == 2


def test_a_shared_expert_keeps_its_gate(loaded, mlp, calibrated, x):
    mlp.__class__ = Qwen3MoeMLP
    mlp.expert_gate = lambda x: (x[:, :1], None)
    stock = mlp(x)
    state, _ = calibrated(loaded, lambda: mlp(x), **FORCED)
    assert any(layer.fuses_activation for layer in state.products.layers.values())
    assert worst_row_error(mlp(x), stock) < 3e-2


def test_calibration_tames_a_strong_channel(loaded, mlp, calibrated, x):
    layer = mlp.gate_up_proj
    x[:, 5] *= 100
    state, _ = calibrated(loaded, lambda: layer(x), **FORCED)
    (served,) = state.products.layers.values()
    factors = served.int8.factors.abs()
    assert float(factors.median() / factors[5]) == pytest.approx(10, rel=0.2)


def test_a_compiled_layer_chooses_in_each_step(loaded, mlp, calibrated, x):
    compiled = torch.compile(mlp.down_proj, backend="aot_eager", fullgraph=True, dynamic=True)
    calibrated(loaded, lambda: compiled(x), **FORCED)
    compiled(x[1:])
    assert products() == 0
    assert torch.equal(compiled(x)[0], mlp.down_proj(x)[0]) and products() == 2


def test_the_table_says_where_each_layer_switches_and_with_which_tiles(loaded, mlp, calibrated, x):
    down = {"outputs": 256, "inputs": 256}
    table = [
        ("int8-switch", down | {"rows": 36}, {"int8": True}),
        ("int8-product", down | {"rows": 64}, {"tile_rows": 64}),
    ]
    state, _ = calibrated(loaded, lambda: mlp(x), table=table)
    mlp(x[:35])
    assert products() == 0
    mlp(x[:36])
    assert products() == 1
    up_layer, down_layer = state.products.layers.values()
    assert up_layer.tiles(64) == down_layer.tiles(65) != down_layer.tiles(64)
    assert down_layer.tiles(64).tile_rows == 64


@pytest.mark.parametrize(
    ("sizes", "verdicts", "rows"),
    [
        (LARGE, {}, 512),
        (LARGE, {128: False, 192: True, 256: False, 384: True, 4128: True}, 384),
        (LARGE, {128: False}, 512),
        (LARGE, {128: True, 4128: False}, 4129),
        (LARGE, {4: True}, 32),
        ({"outputs": 1024, "inputs": 2048}, {}, 2048),
        ({"outputs": 1024, "inputs": 2048, "experts": 256, "used": 8}, {}, 12288),
    ],
)
def test_a_layer_switches_where_int8_has_won_ever_since(switch_on, sizes, verdicts, rows):
    switch_on(
        table=[("int8-switch", sizes | {"rows": n}, {"int8": won}) for n, won in verdicts.items()]
    )
    assert _layers.switching_rows(sizes) == rows


def test_a_method_that_transforms_its_input_is_not_skipped(loaded, mlp, calibrated, x):
    inner = mlp.gate_up_proj.quant_method
    mlp.gate_up_proj.quant_method = SimpleNamespace(
        apply=lambda layer, x, bias: inner.apply(layer, x.flip(1), bias)
    )
    stock = mlp(x)
    calibrated(loaded, lambda: mlp(x), **FORCED)
    assert worst_row_error(mlp(x), stock) < 3e-2 and products() == 2


def test_reloaded_weights_go_back_to_marlin(loaded, mlp, calibrated, x):
    stock = mlp(x)
    state, _ = calibrated(loaded, lambda: mlp(x), **FORCED)
    state.products.give_back()
    assert torch.equal(mlp(x), stock) and products() == 0


@pytest.mark.gpu
def test_a_cuda_graph_stays_on_marlin(loaded, mlp, calibrated, x):
    stock = mlp(x)
    calibrated(loaded, lambda: mlp(x), **FORCED)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = mlp(x)
    graph.replay()
    assert torch.equal(replayed, stock) and products() == 0


def test_named_layers_are_left_out_and_a_wrong_name_is_reported(loaded, mlp, calibrated, x, caplog):
    logging.getLogger("vllm.genesis_lab").addHandler(caplog.handler)
    skip = {"GENESIS_GL7_SKIP": "Down_Proj, layers.00 up_proj"}
    _, left_out = calibrated(loaded, lambda: mlp(x), **FORCED, **skip)
    logging.getLogger("vllm.genesis_lab").removeHandler(caplog.handler)
    mlp(x)
    assert left_out == {"GENESIS_GL7_SKIP names them": 1} and products() == 1
    assert "has no layer layers.00" in caplog.text and "has no layer up_proj" in caplog.text


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [("GENESIS_GL7_SKIP", "*.mlp", "parts of layers' names"), ("GENESIS_GL7_MIN_ROWS", "4", "32")],
)
def test_a_bad_variable_is_named(variable, value, words):
    with pytest.raises(InputError, match=f"{variable}.*{words}"):
        resolve({"GENESIS_PATCHES": "fast", variable: value})


@pytest.fixture
def on_ampere(monkeypatch):
    platform = SimpleNamespace(
        is_cuda=lambda: True, has_device_capability=lambda least: least <= 86
    )
    monkeypatch.setattr(_worker, "current_platform", platform)


def test_it_says_why_it_does_not_apply(loaded, load_model, on_ampere):
    assert prefill.inapplicable_reason(loaded) is None
    for section, option, words in [
        ("model_config", "enable_sleep_mode", "sleep mode"),
        ("parallel_config", "enable_eplb", "moves experts"),
    ]:
        vllm_config = copy.deepcopy(loaded.vllm_config)
        setattr(getattr(vllm_config, section), option, True)
        assert words in _worker.why_unsuitable(vllm_config)
    model, vllm_config = load_model()
    assert "no layer has INT4" in prefill.inapplicable_reason(type(loaded)((model,), vllm_config))


@pytest.mark.parametrize(
    ("patches", "spare_bytes", "stays"),
    [("fast", GIB, True), ("fast", 99, False), ("GL7", 0, True)],
)
def test_it_takes_its_memory_from_the_cache_or_steps_aside(
    loaded, mlp, x, on_ampere, monkeypatch, patches, spare_bytes, stays
):
    monkeypatch.setenv("GENESIS_PATCHES", patches)
    monkeypatch.setattr(applicability, "_receipt_fields", {})
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: None)
    monkeypatch.setattr(_memory, "spare_bytes", lambda *_: spare_bytes)
    monkeypatch.setattr(_calibration, "run_text", lambda _: mlp(x))
    worker = SimpleNamespace(
        vllm_config=loaded.vllm_config,
        cache_config=SimpleNamespace(kv_cache_memory_bytes=None),
        device=DEVICE,
        get_model=lambda: loaded.models[0],
        get_draft_model=lambda: None,
    )
    settings = resolve({"GENESIS_PATCHES": patches}).settings["GL7"]
    state = _worker.Int8Prefill(settings)
    state.products.hook_marlin()

    def profile(_):
        mlp(x)
        return GIB

    taken = GIB - state.size_cache(profile, worker)
    state.calibrate(worker)
    assert len(state.products.layers) == 2 * stays
    kept = 4 * (512 + 256) + 4 * (256 + 256)
    assert taken == stays * (kept + 512 * 256 + ROWS * 256)
    checks = applicability.receipt_fields().get("checks", {})
    assert checks == ({} if stays else {"GL7": {"applies": False, "reason": _worker.NO_ROOM}})


@pytest.mark.boot
def test_the_text_is_sent_as_a_chat_and_fills_the_step():
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    ids = _calibration.encode(tokenizer)
    assert ids[0] == tokenizer.convert_tokens_to_ids("<|im_start|>")
    assert len(ids) >= _calibration.NUM_TOKENS
