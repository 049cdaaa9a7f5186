"""P82 on vLLM's rejection sampler."""

import torch

from genesis_lab.patches.speculation.threshold_acceptance_demo import (
    first_token_frequencies,
    verify_drafts,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_p82_always_accepts_a_likely_draft_and_leaves_an_unlikely_one_to_stock(switch_on):
    probs = [0.5, 0.31, 0.19]
    stock_likely = first_token_frequencies(probs, draft=1, trials=16)
    stock_unlikely = first_token_frequencies(probs, draft=2, trials=16)
    assert stock_likely[1] < 0.6
    switch_on("P82")
    assert first_token_frequencies(probs, draft=1, trials=16) == [0, 1, 0]
    assert first_token_frequencies(probs, draft=2, trials=16) == stock_unlikely


def test_p82_leaves_greedy_requests_masked_tokens_and_the_logits_alone(switch_on):
    logits = torch.tensor([0.6, 0.4, 0.0], device=DEVICE).log().repeat(3, 3, 1)
    drafts = torch.tensor([[1, 1], [1, 2], [-1, -1]], device=DEVICE)
    switch_on("P82", GENESIS_P82_THRESHOLD_SINGLE="0")
    logits_copy = logits.clone()
    tokens, num_sampled = verify_drafts(logits_copy, drafts, temperature=0.0)
    assert tokens[:, 0].tolist() == [0, 0, 0] and num_sampled.tolist() == [1, 1, 1]
    tokens, num_sampled = verify_drafts(logits_copy, drafts, temperature=1.0)
    assert num_sampled.tolist() == [3, 2, 1] and tokens[1, 1] != 2
    assert torch.equal(logits_copy, logits)
