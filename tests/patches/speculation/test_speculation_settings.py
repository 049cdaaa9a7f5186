"""P70, P71, P75 and PN8 on vLLM's speculative config."""

import pytest

from genesis_lab.catalogue.plan import resolve
from genesis_lab.errors import InputError
from genesis_lab.patches.speculation.speculation_settings_demo import (
    build_speculative_config,
)

NGRAM = {"method": "ngram", "num_speculative_tokens": 3}
DRAFTER = {"method": "draft_model", "model": "small", "num_speculative_tokens": 3}


def lookup_range(**overrides):
    config = build_speculative_config(NGRAM | overrides)
    return config.prompt_lookup_min, config.prompt_lookup_max


def test_p70_raises_the_minimum_match_and_lowers_nothing(switch_on):
    assert lookup_range() == (5, 5)
    switch_on("P70")
    assert lookup_range() == lookup_range(prompt_lookup_max=4) == (8, 8)
    assert lookup_range(prompt_lookup_min=2, prompt_lookup_max=10) == (8, 10)
    assert lookup_range(prompt_lookup_max=12) == (12, 12)
    assert build_speculative_config(None, spec_method="ngram", spec_tokens=2).prompt_lookup_min == 8
    assert build_speculative_config(None) is None


def test_p71_picks_block_verification_unless_another_is_asked_for(switch_on):
    assert build_speculative_config(NGRAM).rejection_sample_method == "standard"
    switch_on("P71")
    assert build_speculative_config(NGRAM).rejection_sample_method == "block"
    explicit = NGRAM | {"rejection-sample-method": "standard"}
    assert build_speculative_config(explicit).rejection_sample_method == "standard"
    with pytest.raises(InputError, match="conflicts"):
        resolve({"GENESIS_PATCHES": "P71,P82"})


@pytest.mark.parametrize("order", [("P70", "P75"), ("P75", "P70")], ids="+".join)
def test_p75_replaces_ngram_speculation_with_suffix_decoding(switch_on, order):
    switch_on(*order, GENESIS_P75_TREE_DEPTH="12")
    config = build_speculative_config(
        NGRAM | {"prompt_lookup_max": 4, "suffix_decoding_min_token_prob": 0.5}
    )
    assert (config.method, config.suffix_decoding_max_tree_depth) == ("suffix", 12)
    assert config.suffix_decoding_max_spec_factor == 2
    assert config.suffix_decoding_min_token_prob == 0.5
    assert build_speculative_config(DRAFTER).method == "draft_model"


@pytest.mark.parametrize("method", ["fp8", "fp8_per_block"])
def test_pn8_quantises_the_drafter_as_its_target(switch_on, method):
    from vllm.config import LoadConfig
    from vllm.model_executor.model_loader.weight_utils import get_quant_config

    assert (
        build_speculative_config(DRAFTER, quantization=method).draft_model_config.quantization
        is None
    )
    switch_on("PN8")
    config = build_speculative_config(DRAFTER, quantization=method)
    target, drafter = config.target_model_config, config.draft_model_config
    assert drafter.quantization == target.quantization is not None
    assert drafter.quantization_config == target.quantization_config
    if method != "fp8":
        config_types = [type(get_quant_config(model, LoadConfig())) for model in (target, drafter)]
        assert config_types[0] is config_types[1]


def test_pn8_passes_on_nothing_from_a_quantised_checkpoint(switch_on):
    switch_on("PN8")
    quantised_checkpoint = {
        "quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}
    }
    config = build_speculative_config(DRAFTER, hf_overrides=quantised_checkpoint)
    assert config.target_model_config.quantization == "fp8"
    assert config.draft_model_config.quantization is None
