"""P70, P71, P75 and PN8 on vLLM's config, and P82 on its verifier."""

import pytest
import torch

from genesis_lab.catalogue.plan import resolve
from genesis_lab.errors import InputError
from genesis_lab.patches.speculation.speculation_settings_demo import (
    first_tokens,
    speculation,
    verify,
)
from tests.patches.attention.turboquant.one_layer import DEVICE

NGRAM = {"method": "ngram", "num_speculative_tokens": 3}
DRAFTER = {"method": "draft_model", "model": "small", "num_speculative_tokens": 3}


def lookups(**given):
    config = speculation(NGRAM | given)
    return config.prompt_lookup_min, config.prompt_lookup_max


def test_p70_raises_the_floor_and_lowers_nothing(switch_on):
    assert lookups() == (5, 5)
    switch_on("P70")
    assert lookups() == lookups(prompt_lookup_max=4) == (8, 8)
    assert lookups(prompt_lookup_min=2, prompt_lookup_max=10) == (8, 10)
    assert lookups(prompt_lookup_max=12) == (12, 12)
    assert speculation(None, spec_method="ngram", spec_tokens=2).prompt_lookup_min == 8
    assert speculation(None) is None


def test_p71_picks_block_verification_unless_another_is_asked_for(switch_on):
    assert speculation(NGRAM).rejection_sample_method == "standard"
    switch_on("P71")
    assert speculation(NGRAM).rejection_sample_method == "block"
    own = NGRAM | {"rejection-sample-method": "standard"}
    assert speculation(own).rejection_sample_method == "standard"
    with pytest.raises(InputError, match="conflicts"):
        resolve({"GENESIS_PATCHES": "P71,P82"})


@pytest.mark.parametrize("order", [("P70", "P75"), ("P75", "P70")], ids="+".join)
def test_p75_turns_ngrams_into_suffixes(switch_on, order):
    switch_on(*order, GENESIS_P75_TREE_DEPTH="12")
    config = speculation(NGRAM | {"prompt_lookup_max": 4, "suffix_decoding_min_token_prob": 0.5})
    assert (config.method, config.suffix_decoding_max_tree_depth) == ("suffix", 12)
    assert config.suffix_decoding_max_spec_factor == 2
    assert config.suffix_decoding_min_token_prob == 0.5
    assert speculation(DRAFTER).method == "draft_model"


@pytest.mark.parametrize("method", ["fp8", "fp8_per_block"])
def test_pn8_quantises_the_drafter_as_its_target(switch_on, method):
    from vllm.config import LoadConfig
    from vllm.model_executor.model_loader.weight_utils import get_quant_config

    assert speculation(DRAFTER, quantization=method).draft_model_config.quantization is None
    switch_on("PN8")
    config = speculation(DRAFTER, quantization=method)
    target, drafter = config.target_model_config, config.draft_model_config
    assert drafter.quantization == target.quantization is not None
    assert drafter.quantization_config == target.quantization_config
    if method != "fp8":
        kinds = [type(get_quant_config(model, LoadConfig())) for model in (target, drafter)]
        assert kinds[0] is kinds[1]


def test_pn8_passes_on_nothing_from_a_quantised_checkpoint(switch_on):
    switch_on("PN8")
    stored = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}}
    config = speculation(DRAFTER, hf_overrides=stored)
    assert config.target_model_config.quantization == "fp8"
    assert config.draft_model_config.quantization is None


def test_p82_always_takes_a_likely_draft_and_leaves_an_unlikely_one_to_stock(switch_on):
    chances = [0.5, 0.31, 0.19]
    likely, unlikely = (first_tokens(chances, draft, 16) for draft in (1, 2))
    assert likely[1] < 0.6
    switch_on("P82")
    assert first_tokens(chances, 1, 16) == [0, 1, 0]
    assert first_tokens(chances, 2, 16) == unlikely


def test_p82_leaves_greedy_requests_masked_tokens_and_the_logits_alone(switch_on):
    logits = torch.tensor([0.6, 0.4, 0.0], device=DEVICE).log().repeat(3, 3, 1)
    drafts = torch.tensor([[1, 1], [1, 2], [-1, -1]], device=DEVICE)
    switch_on("P82", GENESIS_P82_THRESHOLD_SINGLE="0")
    given = logits.clone()
    tokens, counts = verify(given, drafts, temperature=0.0)
    assert tokens[:, 0].tolist() == [0, 0, 0] and counts.tolist() == [1, 1, 1]
    tokens, counts = verify(given, drafts, temperature=1.0)
    assert counts.tolist() == [3, 2, 1] and tokens[1, 1] != 2
    assert torch.equal(given, logits)
