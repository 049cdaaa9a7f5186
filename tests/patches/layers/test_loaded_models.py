"""GL1, PN12 and PN25, on the tiny model as vLLM's own loader builds it."""

import contextlib
import copy

import pytest
import torch

from genesis_lab.overlay import engagement
from genesis_lab.patches.layers import host_embedding
from tests.patches.attention.turboquant.one_layer import DEVICE


@pytest.fixture
def load(config, one_rank, switch_on, monkeypatch):
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import base_loader, get_model

    from genesis_lab.patches.layers import _swiglu_op

    loader = base_loader.BaseModelLoader
    monkeypatch.setattr(loader, "load_model", loader.load_model)
    monkeypatch.setattr(_swiglu_op, "enabled", set())

    def loaded(*patches, tied=False):
        switch_on(*patches)
        own = copy.deepcopy(config)
        own.cache_config.cache_dtype, own.model_config.hf_config.tie_word_embeddings = "auto", tied
        with set_current_vllm_config(own):
            return get_model(vllm_config=own), own

    return loaded


@contextlib.contextmanager
def engaging(expected):
    before = engagement.totals()
    yield
    assert {id_ for id_, n in engagement.totals().items() if n > before.get(id_, 0)} == expected


def activated(activation, rows):
    """The activation, and whether it lies in the memory of its input."""
    torch.manual_seed(0)
    gate_up = torch.randn(rows, 2048, device=DEVICE).half()
    result = activation(gate_up)
    return result, result.data_ptr() == gate_up.data_ptr()


@pytest.mark.parametrize(
    ("patch", "rows", "in_place"), [("PN12", 512, True), ("PN12", 4, False), ("PN25", 512, False)]
)
def test_an_eager_activation(load, patch, rows, in_place):
    stocks, shares = activated(load()[0].model.layers[0].mlp.act_fn, rows)
    assert not shares
    with engaging({patch} if in_place else set()):
        ours, shares = activated(load(patch)[0].model.layers[0].mlp.act_fn, rows)
    assert shares == in_place
    torch.testing.assert_close(ours, stocks, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("patch", ["PN12", "PN25"])
def test_only_pn25_reaches_a_compiled_layer_and_one_trace_serves_every_size(load, patch):
    mlp = load(patch)[0].model.layers[0].mlp
    down = torch.randn(1024, 8, device=DEVICE).half() / 32
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: mlp.act_fn(x + 1) @ down, fullgraph=True, dynamic=True, backend="aot_eager"
    )
    with engaging({patch} & {"PN25"}), torch._dynamo.config.patch(recompile_limit=1):
        for rows in (5, 9):
            x = torch.randn(rows, 2048, device=DEVICE).half()
            expected = mlp.act_fn.forward_native(x + 1) @ down
            torch.testing.assert_close(compiled(x), expected, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("tied", [False, True])
def test_gl1_takes_only_an_untied_input_table(load, tied):
    model, config = load(tied=tied)
    tables = host_embedding.movable_tables(model, config, config.model_config)
    assert list(map(id, tables)) == ([] if tied else [id(model.model.embed_tokens.weight)])


@pytest.mark.gpu
def test_gl1_frees_the_tables_memory_and_reads_the_same_rows(load):
    model, config = load()
    table, tokens = model.model.embed_tokens, torch.tensor([3, 63, 3, 0], device=DEVICE)
    expected, before = table(tokens), torch.cuda.memory_allocated()
    with engaging({"GL1"}):
        host_embedding.move_tables(model, config, config.model_config)
    assert before - torch.cuda.memory_allocated() == table.weight.nbytes
    assert torch.equal(table(tokens), expected)
