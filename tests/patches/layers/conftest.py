import copy

import pytest


@pytest.fixture
def load_model(config, one_rank, switch_on, monkeypatch):
    """Returns a function that installs patches, and then loads the tiny model as vLLM does."""
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import base_loader, get_model

    from genesis_lab.patches.layers import _swiglu_op

    loader = base_loader.BaseModelLoader
    monkeypatch.setattr(loader, "load_model", loader.load_model)
    monkeypatch.setattr(_swiglu_op, "enabled_patch_ids", set())

    def load(*patch_ids, tied=False):
        switch_on(*patch_ids)
        vllm_config = copy.deepcopy(config)
        vllm_config.cache_config.cache_dtype = "auto"
        vllm_config.model_config.hf_config.tie_word_embeddings = tied
        with set_current_vllm_config(vllm_config):
            return get_model(vllm_config=vllm_config), vllm_config

    return load
