import numpy as np
import pandas as pd
import pytest
from scipy import stats

from genesis_lab.analysis import effects
from genesis_lab.errors import InputError
from genesis_lab.stats import factors, request_noise


def simulate_samples(ratios, rounds=5, noise=0.01, drift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    rows = []
    for round_ in range(rounds):
        shift = rng.normal(0, drift)
        for arm, ratio in {"base": 1, **ratios}.items():
            boot = 100 * ratio * np.exp(shift + rng.normal(0, noise))
            rows += [(arm, round_, round_, boot * jitter) for jitter in (0.999, 1, 1.001)]
    return pd.DataFrame(rows, columns=["arm", "boot", "round", "value"])


def test_each_verdict():
    table = effects(simulate_samples({"up": 1.1, "down": 0.9, "same": 1.0}, noise=0.003), "base")
    assert list(table.columns) == ["arm", "ratio", "low", "high", "verdict"]
    assert list(table["verdict"]) == ["higher", "lower", "equivalent"]
    assert (
        effects(simulate_samples({"same": 1.0}, noise=0.1), "base")["verdict"].item() == "undecided"
    )


@pytest.mark.parametrize(("drop", "test"), [([], stats.ttest_rel), (["round"], stats.ttest_ind)])
def test_two_arms_give_the_textbook_interval(drop, test):
    samples = simulate_samples({"a": 1.05}, drift=0.02)
    logs = np.log(samples.set_index(["arm", "boot"])["value"]).groupby(level=[0, 1]).mean()
    expected = np.exp(test(logs["a"], logs["base"]).confidence_interval())
    table = effects(samples.drop(columns=drop), "base")
    assert table.loc[0, ["low", "high"]].tolist() == pytest.approx(expected)


def test_more_requests_in_a_boot_are_not_more_evidence():
    samples = simulate_samples({"a": 1.01})
    many = pd.concat([samples] * 50)
    pd.testing.assert_frame_equal(effects(many, "base"), effects(samples, "base"))


def agreeing_boots(requests, jitter=0.02, prompt_speeds=None):
    """Returns two rounds whose boots give exactly 1.14, whatever their requests do."""
    rows = []
    for round_ in range(2):
        for arm, ratio, sign in ("base", 1, 1), ("a", 1.14, -1):
            for request in range(requests):
                noise = sign * (-1) ** request * jitter if requests > 1 else 0
                prompt_speed = prompt_speeds[request] if prompt_speeds else 1
                speed = ratio * np.exp(noise) * prompt_speed
                rows.append((arm, round_, round_, f"{round_}/{request}", speed))
    return pd.DataFrame(rows, columns=["arm", "boot", "round", "prompt", "value"])


def log_half_width(table):
    return np.log(table["high"] / table["ratio"]).iloc[0]


def test_boots_that_agree_by_chance_keep_the_noise_of_their_requests():
    samples = agreeing_boots(4).drop(columns="prompt")
    boot_standard_error = 0.02 * np.sqrt(4 / 3) / np.sqrt(4)
    assert log_half_width(effects(samples, "base")) == pytest.approx(
        stats.t.ppf(0.975, 1) * boot_standard_error
    )
    table = factors.factor_effects(samples, {"base": [], "a": ["F"]}, ["F"], "none")
    assert log_half_width(table) > log_half_width(effects(samples, "base"))


def test_a_prompt_that_is_slow_in_every_arm_is_not_noise():
    even = agreeing_boots(4)
    uneven = agreeing_boots(4, prompt_speeds=[1, 2, 3, 4])
    pd.testing.assert_frame_equal(effects(uneven, "base"), effects(even, "base"))
    unshared = uneven.assign(prompt=range(len(uneven)))
    pd.testing.assert_frame_equal(
        effects(unshared, "base"), effects(uneven.drop(columns="prompt"), "base")
    )


def test_request_noise_is_that_of_least_squares_on_a_ragged_design():
    rng = np.random.default_rng(0)
    boot = rng.integers(0, 8, 60)
    # Even and odd boots share no prompt.
    prompt = 2 * rng.integers(0, 3, 60) + boot % 2
    logs = 0.1 * boot + 0.3 * prompt + rng.normal(0, 0.01, 60)
    design = np.hstack([np.eye(8)[boot], np.eye(6)[prompt]])
    terms, _, rank, _ = np.linalg.lstsq(design, logs, rcond=None)
    expected = np.sqrt(((logs - design @ terms) ** 2).sum() / (60 - rank))
    samples = pd.DataFrame({"arm": "a", "boot": boot, "prompt": prompt, "value": np.exp(logs)})
    assert request_noise.estimate(samples) == pytest.approx(expected)


def test_only_samples_with_one_request_per_boot_borrow_noise():
    lone = agreeing_boots(1)
    several = agreeing_boots(4)
    assert request_noise.estimate(lone) is None
    both = pd.concat([lone.assign(workload="lone"), several.assign(workload="several")])
    assert request_noise.estimate(both) == pytest.approx(request_noise.estimate(several))
    table = effects(lone, "base", borrowed_noise=0.01)
    assert log_half_width(table) == pytest.approx(stats.t.ppf(0.975, 1) * 0.01)
    assert effects(several, "base", borrowed_noise=1).equals(effects(several, "base"))
    with pytest.raises(InputError, match="borrowed_noise"):
        effects(lone, "base", borrowed_noise=np.nan)


def test_one_boot_is_undecided_even_beside_arms_with_many():
    samples = simulate_samples({"once": 2.0, "often": 2.0}).query("arm != 'once' or boot == 0")
    assert list(effects(samples, "base")["verdict"]) == ["undecided", "higher"]
    assert effects(simulate_samples({"a": 2.0}, rounds=1), "base")["verdict"].item() == "undecided"


def test_an_arm_that_shares_no_round_with_the_baseline_is_undecided():
    samples = simulate_samples({"a": 2.0, "b": 2.0}, rounds=6).query(
        "(arm == 'a') == (`round` < 3)"
    )
    assert effects(samples, "base").set_index("arm")["verdict"].to_dict() == {
        "a": "undecided",
        "b": "higher",
    }


def test_intervals_hold_together():
    arms = dict.fromkeys("abcdefgh", 1.0)
    tables = [effects(simulate_samples(arms, drift=0.02, seed=seed), "base") for seed in range(400)]
    missed = np.mean([((table["low"] > 1) | (table["high"] < 1)).any() for table in tables])
    assert 0.01 < missed <= 0.065


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda samples: samples.drop(columns="boot"), "no column 'boot'"),
        (lambda samples: samples.assign(value=0), "positive"),
        (lambda samples: samples.assign(value=np.nan), "missing values"),
        (lambda samples: samples.assign(boot=1), "more than one round"),
        (lambda samples: samples.replace("base", "bass"), "nearest match is 'bass'"),
    ],
)
def test_bad_samples_name_the_cause(spoil, cause):
    with pytest.raises(InputError, match=cause):
        effects(spoil(simulate_samples({"a": 1.0})), "base")
