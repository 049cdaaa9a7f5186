"""The one derivation of an engine's features."""

import pytest

from genesis_lab.catalogue.declaration import EngineFeatures
from genesis_lab.catalogue.features import derive_features
from genesis_lab.catalogue.model_shape import ModelShape

GDN = {"linear_num_key_heads": 16, "linear_num_value_heads": 16}


def test_the_options_alone_decide_some_features():
    assert derive_features({}) == EngineFeatures()
    options = {
        "kv_cache_dtype": "fp8",
        "speculative_config": {"model": "drafter"},
        "tensor_parallel_size": 2,
        "reasoning_parser": "qwen3",
        "tool_call_parser": "qwen3_coder",
    }
    assert derive_features(options) == EngineFeatures(
        kv_cache_dtype="fp8",
        speculative_method="draft_model",
        sharded=True,
        reasoning_parser="qwen3",
        tool_parser="qwen3_coder",
    )


@pytest.mark.parametrize(
    ("options", "config", "feature", "expected"),
    [
        ({}, {"quantization_config": {"quant_method": "gptq"}}, "quantization", "gptq"),
        ({"quantization": "fp8"}, {}, "quantization", "fp8"),
        ({}, {"text_config": {"num_experts": 8}}, "has_experts", True),
        ({}, {}, "has_untied_table_on_gpu", True),
        ({}, {"tie_word_embeddings": True}, "has_untied_table_on_gpu", False),
        ({}, {"model_type": "gemma3"}, "has_untied_table_on_gpu", False),
        ({}, {}, "compiled", True),
        ({}, GDN, "compiled", False),
        ({"enforce_eager": True}, {}, "compiled", False),
        ({"compilation_config": {"mode": "NONE"}}, {}, "compiled", False),
        ({"compilation_config": {"mode": 3}}, GDN, "compiled", True),
        ({}, {"n_group": 8}, "has_expert_groups", True),
        ({}, {"n_group": 8, "scoring_func": "sigmoid"}, "has_expert_groups", False),
        ({}, GDN | {"model_type": "qwen3_next"}, "has_interleaved_gates", True),
        ({}, GDN | {"model_type": "qwen3_5"}, "has_interleaved_gates", False),
    ],
)
def test_the_model_and_the_device_decide_the_rest(options, config, feature, expected):
    features = derive_features(options, ModelShape(config), on_gpu=True)
    assert getattr(features, feature) == expected
