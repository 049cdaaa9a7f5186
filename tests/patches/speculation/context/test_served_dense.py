"""What must go on working in GL8's long blocks, in a real server of the tiny dense model.

The model is its own drafter, so a drafter whose cache is right has its greedy drafts accepted.
"""

import httpx
import pytest
import torch

from genesis_lab.server import synthetic
from tests.patches.speculation.context import serving
from tests.patches.speculation.context.serving import counting, text

pytestmark = [pytest.mark.boot, pytest.mark.slow]

FILE = text(120)
LETTER, OTHER_LETTER = 2, 3
VOCAB_SIZE = synthetic.MODELS[synthetic.TINY]["vocab_size"]
ENGINE = serving.ENGINE | {
    "speculative_config": {
        "method": "draft_model",
        "model": synthetic.TINY,
        "num_speculative_tokens": 3,
        "draft_sample_method": "probabilistic",
    },
    "reasoning_config": {"reasoning_start_str": "(", "reasoning_end_str": ")"},
    "max_logprobs": VOCAB_SIZE,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    spec = serving.spec(synthetic.TINY, ENGINE, "GL8")
    with serving.served(tmp_path_factory.mktemp("dense"), ours=spec) as started:
        yield started["ours"]


def complete(server, prompt, **fields):
    body = {"prompt": prompt, "temperature": 0, **fields}
    response = httpx.post(f"{server.url}/v1/completions", json=body, timeout=600, trust_env=False)
    return response.raise_for_status().json()["choices"][0]


def test_the_drafter_is_right_again_after_long_blocks(server):
    copy = FILE[:100]
    own_text = server.client.generate(FILE + copy, 48).token_ids
    from_drafter = []
    for answer in (copy, copy + own_text):
        with counting(server) as counts:
            serving.logprobs(server, FILE, answer)
        assert serving.steps_that_accepted(counts)[31]
        from_drafter.append(counts["accepted_tokens_total"] - counts["GL8 accepted"])
    assert from_drafter[1] - from_drafter[0] >= len(own_text) / 2


def test_a_grammar_holds_in_the_middle_of_a_long_block(server):
    wanted = server.client.detokenize([*FILE[:50], *FILE[51:100]])
    with counting(server) as counts:
        reply = complete(server, FILE, max_tokens=120, structured_outputs={"regex": wanted})
    assert (reply["text"], reply["finish_reason"]) == (wanted, "stop")
    assert counts["GL8 accepted"] > len(wanted) / 2


def test_a_stop_string_cuts_a_long_block(server):
    whole = server.client.detokenize(FILE)
    forced = {"max_tokens": 120, "structured_outputs": {"regex": whole}}
    for end in (60, 61):
        with counting(server) as counts:
            reply = complete(server, FILE, stop=whole[end : end + 5], **forced)
        assert (reply["text"], reply["finish_reason"]) == (whole[:end], "stop")
        assert counts["GL8 accepted"] > 31


@pytest.mark.parametrize("budget", [90, 91])
def test_a_thinking_budget_holds_in_the_middle_of_a_long_block(server, budget):
    thought = "a" * 40
    with counting(server) as counts:
        reply = complete(
            server,
            f"({thought}",
            max_tokens=64,
            logit_bias={LETTER: 100},
            thinking_token_budget=budget,
        )
    assert len(thought) + reply["text"].index(")") == budget
    assert counts["GL8 accepted"] > 31


def test_sampled_tokens_follow_the_targets_distribution(server):
    """A model that may write two letters, and mostly writes one, is always copying."""
    bias, prompt = 3, [LETTER] * 64
    sampling = {"temperature": 1, "logit_bias": {LETTER: bias}}
    sampling["allowed_token_ids"] = [LETTER, OTHER_LETTER]
    chances, outcomes = [], []
    with counting(server) as counts:
        for seed in range(12 if serving.DEVICE == "cpu" else 200):
            tokens = server.client.generate(prompt, 64, seed=seed, **sampling).token_ids
            scored = complete(server, prompt + tokens, max_tokens=1, prompt_logprobs=VOCAB_SIZE)
            for step in scored["prompt_logprobs"][len(prompt) :]:
                lead = step[str(LETTER)]["logprob"] - step[str(OTHER_LETTER)]["logprob"]
                chances.append(lead + bias)
            outcomes += [token == LETTER for token in tokens]
    chances = torch.tensor(chances).sigmoid()
    surplus = sum(outcomes) - chances.sum()
    deviation = (chances * (1 - chances)).sum().sqrt()
    assert abs(surplus) < 3 * deviation
    # Were copied tokens accepted unseen, they would give a surplus that this test can see.
    assert counts["GL8 accepted"] * (1 - chances.mean()) > 3 * deviation
