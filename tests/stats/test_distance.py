"""The statistics behind the output check and the cost in perplexity, on seeded noise."""

import math

import numpy as np
import pytest

from genesis_lab.stats.distance import LOSSY_PATCH_NATS, distance
from genesis_lab.stats.perplexity import perplexity, perplexity_increase
from genesis_lab.workloads.scoring import MAX_REGRET_NATS


def random_regrets(rng, tokens, flip_rate, arm_flip_rate=None):
    """Returns regrets in which each side flips some tokens, at 0.7 nats on average.

    A 3-bit cache flips about a quarter.
    """
    arm, stock = (
        np.minimum(rng.exponential(0.7, tokens), 4) * (rng.random(tokens) < rate)
        for rate in (arm_flip_rate or flip_rate, flip_rate)
    )
    return [
        (position, *pair) for position, pair in enumerate(zip(arm, stock, strict=True)) if any(pair)
    ]


@pytest.mark.parametrize("tokens", [48, 768])
@pytest.mark.parametrize("flip_rate", [0.01, 0.25])
def test_two_draws_of_the_same_noise_seldom_raise_an_alarm(tokens, flip_rate):
    rng = np.random.default_rng(0)
    distances = [distance(random_regrets(rng, tokens, flip_rate), tokens) for _ in range(500)]
    assert sum(result.is_too_far for result in distances) <= 3


def test_a_fault_stands_out_from_a_lossy_caches_noise():
    rng = np.random.default_rng(0)
    assert all(distance(random_regrets(rng, 3000, 0.25, 0.45), 3000).is_too_far for _ in range(20))


def test_rounds_that_repeat_an_answer_add_no_evidence():
    once = random_regrets(np.random.default_rng(0), 200, 0.25)
    assert distance(once * 9, 9 * 200).limit == pytest.approx(distance(once, 200).limit)


def test_two_gross_errors_do_not_pass_for_noise():
    assert distance([(position, MAX_REGRET_NATS, 0) for position in range(2)], 24).is_too_far


@pytest.mark.parametrize("rounds", [1, 5])
def test_one_token_alone_fails_no_arm(rounds):
    assert not distance([(0, MAX_REGRET_NATS, 0)] * rounds, 8 * rounds).is_too_far


def test_a_lossy_patch_may_cost_a_little_and_not_garble():
    slight, gross = ([(position, nats, 0) for position in range(200)] for nats in (0.3, 3))
    assert distance(slight, 1000).is_too_far
    assert not distance(slight, 1000, LOSSY_PATCH_NATS).is_too_far
    assert distance(gross, 1000, LOSSY_PATCH_NATS).is_too_far


def test_the_paired_interval_covers_the_truth_and_ignores_how_hard_a_block_is():
    rng = np.random.default_rng(0)
    covered = 0
    tokens = np.array([128] * 15 + [79])
    for _ in range(400):
        baseline_nats = tokens * rng.uniform(1, 4, len(tokens))
        extra_nats = rng.normal(0.02 * tokens, 0.1 * np.sqrt(tokens))
        _, low, high = perplexity_increase(
            np.c_[tokens, baseline_nats + extra_nats], np.c_[tokens, baseline_nats]
        )
        covered += low < math.expm1(0.02) < high
        assert high - low < 0.03
    assert 0.92 < covered / 400 < 0.98


def test_one_block_has_a_perplexity_and_no_interval():
    assert perplexity([(10, 10 * math.log(8))]) == pytest.approx(8)
    value, low, high = perplexity_increase([(10, 10 * math.log(8))], [(10, 10 * math.log(4))])
    assert value == pytest.approx(1) and math.isnan(low) and math.isnan(high)
