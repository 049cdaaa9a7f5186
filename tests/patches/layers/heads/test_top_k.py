"""GL11 behind vLLM's own sampling states, beside stock's cut."""

import types

import numpy as np
import pytest
import torch
from vllm import SamplingParams
from vllm.model_executor.layers import logits_processor
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.gpu import buffer_utils
from vllm.v1.worker.gpu.sample import sampler as sampler_module
from vllm.v1.worker.gpu.sample.states import SamplingStates

from genesis_lab.patches.layers.heads import _top_k
from tests.patches.layers.engagement_checks import assert_engages

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NUM_TOKENS = 600
GREEDY = SamplingParams(temperature=0)
USUAL = SamplingParams(top_k=20, top_p=0.8)
STEPS = {
    "top-k alone": ([SamplingParams(top_k=5)], True),
    "beside greedy and uncut requests": ([GREEDY, USUAL, SamplingParams()], True),
    "beside a large top-k": ([USUAL, SamplingParams(top_k=129)], False),
    "beside top-p alone": ([USUAL, SamplingParams(top_p=0.9)], False),
    "greedy": ([GREEDY], False),
}


@pytest.fixture(autouse=True)
def undone_hooks(switch_on, monkeypatch):
    """`switch_on` undoes every hook after the test. On a CPU, stock cuts in torch."""
    if DEVICE == "cpu":
        monkeypatch.setattr(topk_topp_sampler, "HAS_TRITON", False)
        monkeypatch.setattr(buffer_utils, "is_uva_available", lambda: False)


def step_of(requests):
    """Returns the states of these requests, and the logits and mappings of two rows each."""
    states = SamplingStates(len(requests), NUM_TOKENS)
    for index, request in enumerate(requests):
        states.add_request(index, request)
    states.apply_staged_writes()
    order = np.arange(len(requests))[::-1].copy()
    torch.manual_seed(0)
    logits = 2 * torch.randn(2 * len(requests), NUM_TOKENS, device=DEVICE)
    return states, logits, torch.tensor(order.repeat(2), device=DEVICE), order


@pytest.mark.parametrize(("requests", "engages"), STEPS.values(), ids=STEPS)
def test_a_step_with_drafts_is_cut_as_in_stock(requests, engages):
    states, logits, *mappings = step_of(requests)
    expected = states.apply_top_k_top_p(logits.clone(), *mappings)
    _top_k.hook_sampler()
    with assert_engages({"GL11"} if engages else set()):
        assert torch.equal(states.apply_top_k_top_p(logits, *mappings), expected)


@pytest.mark.parametrize(("requests", "engages"), STEPS.values(), ids=STEPS)
def test_a_step_without_drafts_is_cut_as_in_stock(monkeypatch, requests, engages):
    states, logits, *mappings = step_of(requests)
    monkeypatch.setattr(sampler_module, "gumbel_sample", lambda *args, **kwargs: None)
    sampler = types.SimpleNamespace(sampling_states=states, use_fp64_gumbel=False)

    def cut_logits():
        cut = states.get_top_k_top_p(*mappings, NUM_TOKENS)
        sample = sampler_module.Sampler._sample_random
        return sample(sampler, logits.clone(), *mappings, None, *cut, False)[1]

    expected = cut_logits()
    _top_k.hook_sampler()
    with assert_engages({"GL11"} if engages else set()):
        assert torch.equal(cut_logits(), expected)


@pytest.mark.parametrize(
    ("num_tokens", "k", "engages"), [(5000, 16, True), (5000, 17, False), (32, 16, False)]
)
def test_a_drafters_candidates_are_stocks(num_tokens, k, engages):
    torch.manual_seed(0)
    scores = torch.randn(2, num_tokens, device=DEVICE)
    _top_k.hook_candidates()
    with assert_engages({"GL11"} if engages else set()):
        assert all(map(torch.equal, logits_processor._topk(scores, k), scores.topk(k)))
