"""GL8 and GL13 in real servers of the tiny hybrid model, beside stock.

A random model copies nothing, so it is made to follow an answer. Its log-probabilities then show
whether its states were right after each block.
"""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from genesis_lab.server import synthetic
from tests.patches.speculation.context import serving
from tests.patches.speculation.context.serving import counting, edited, logprobs, text

pytestmark = [pytest.mark.boot, pytest.mark.slow]

MODEL = synthetic.TINY_HYBRID_MTP
MTP = serving.HYBRID | {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}
# Without this, vLLM keeps no state from the middle of an answer.
CACHES_ANSWERS = {"prefix_cache_retention_interval": "None"}
FILE = text(200)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with serving.served(
        tmp_path_factory.mktemp("hybrid"),
        drafter=serving.spec(MODEL, MTP),
        ours=serving.spec(MODEL, MTP | CACHES_ANSWERS, "GL8"),
    ) as started:
        yield started


def assert_stocks(servers, actual, prompt, answer):
    serving.assert_prefill_agrees(servers["drafter"], actual, prompt, answer)


def block_size(server):
    return int(re.search(r"attention block size to (\d+) tokens", server.log.read_text())[1])


def test_blocks_accepted_in_full_in_part_and_not_at_all_leave_stocks_states(servers):
    answer = edited(FILE)
    with counting(servers["ours"]) as counts:
        actual = logprobs(servers["ours"], FILE, answer)
    assert_stocks(servers, actual, FILE, answer)
    steps = serving.steps_that_accepted(counts)
    assert steps[15] and steps[0] and any(steps[number] for number in range(4, 15))
    assert counts["GL13"] >= counts["drafts_total"] and counts["GL8 long steps"]
    assert len(answer) / 2 < counts["GL8 accepted"] <= counts["accepted_tokens_total"]


def test_a_copy_takes_a_fraction_of_the_drafters_steps(servers):
    steps = {}
    for name in ("drafter", "ours"):
        with counting(servers[name]) as counts:
            logprobs(servers[name], FILE, FILE[:80])
        steps[name] = counts["drafts_total"]
    assert steps["ours"] < steps["drafter"] / 3


@pytest.mark.skipif(serving.DEVICE == "cuda", reason="bfloat16 tips a random model's near ties")
def test_new_text_gets_the_drafters_own_blocks_and_tokens(servers):
    results = {}
    for name in ("drafter", "ours"):
        with counting(servers[name]) as counts:
            tokens = servers[name].client.generate(text(30), 16).token_ids
        results[name] = tokens, counts["draft_tokens_total"], counts["accepted_tokens_total"]
    assert results["ours"] == results["drafter"]


def test_a_state_cached_from_the_middle_of_a_long_block_is_right(servers):
    ours = servers["ours"]
    size = block_size(ours)
    prompt = text(size - 70, seed=2)
    answer = prompt[:110]
    assert_stocks(servers, logprobs(ours, prompt, answer, salt="shared"), prompt, answer)
    with counting(ours) as counts:
        actual = logprobs(ours, prompt + answer, FILE[:4], salt="shared")
    assert counts["prefix_cache_hits_total"] >= size
    assert_stocks(servers, actual, prompt + answer, FILE[:4])


def test_requests_that_share_steps_keep_their_own_states(servers):
    jobs = [(FILE, FILE[:90]), (text(40, seed=3), text(12, seed=4)), (FILE[::-1], FILE[:99:-1])]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda job: logprobs(servers["ours"], *job), jobs))
    for actual, job in zip(results, jobs, strict=True):
        assert_stocks(servers, actual, *job)


def test_fifteen_drafts_leave_more_cache_than_stocks_three(servers):
    def concurrency(name):
        return float(re.findall(r"per request: ([\d.]+)x", servers[name].log.read_text())[-1])

    assert concurrency("ours") > 1.1 * concurrency("drafter")
