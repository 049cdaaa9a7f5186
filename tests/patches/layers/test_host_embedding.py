"""GL1, on the tiny model as vLLM's own loader builds it."""

import pytest
import torch

from genesis_lab.patches.layers import host_embedding
from tests.patches.layers.engagement_checks import assert_engages


@pytest.mark.parametrize("tied", [False, True])
def test_gl1_takes_only_an_untied_input_table(load_model, tied):
    model, vllm_config = load_model(tied=tied)
    tables = host_embedding.movable_tables(model, vllm_config, vllm_config.model_config)
    assert list(map(id, tables)) == ([] if tied else [id(model.model.embed_tokens.weight)])


@pytest.mark.gpu
def test_gl1_frees_the_tables_memory_and_reads_the_same_rows(load_model):
    model, vllm_config = load_model()
    table = model.model.embed_tokens
    tokens = torch.tensor([3, 63, 3, 0], device="cuda")
    expected = table(tokens)
    allocated_before = torch.cuda.memory_allocated()
    with assert_engages({"GL1"}):
        host_embedding.move_tables_to_host(model, vllm_config, vllm_config.model_config)
    assert allocated_before - torch.cuda.memory_allocated() == table.weight.nbytes
    assert torch.equal(table(tokens), expected)
