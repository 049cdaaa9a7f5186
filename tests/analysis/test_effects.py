import numpy as np
import pandas as pd
import pytest
from scipy import stats

from genesis_lab.analysis import effects
from genesis_lab.errors import InputError


def sweep(ratios, rounds=5, noise=0.01, drift=0.0, seed=0):
    random = np.random.default_rng(seed)
    rows = []
    for round_ in range(rounds):
        shift = random.normal(0, drift)
        for arm, ratio in {"base": 1, **ratios}.items():
            boot = 100 * ratio * np.exp(shift + random.normal(0, noise))
            rows += [(arm, round_, round_, boot * wobble) for wobble in (0.999, 1, 1.001)]
    return pd.DataFrame(rows, columns=["arm", "boot", "round", "value"])


def test_each_verdict():
    found = effects(sweep({"up": 1.1, "down": 0.9, "same": 1.0}, noise=0.003), "base")
    assert list(found.columns) == ["arm", "ratio", "low", "high", "verdict"]
    assert list(found["verdict"]) == ["higher", "lower", "equivalent"]
    assert effects(sweep({"same": 1.0}, noise=0.1), "base")["verdict"].item() == "undecided"


@pytest.mark.parametrize(("drop", "test"), [([], stats.ttest_rel), (["round"], stats.ttest_ind)])
def test_two_arms_give_the_textbook_interval(drop, test):
    samples = sweep({"a": 1.05}, drift=0.02)
    logs = np.log(samples.set_index(["arm", "boot"])["value"]).groupby(level=[0, 1]).mean()
    expected = np.exp(test(logs["a"], logs["base"]).confidence_interval())
    found = effects(samples.drop(columns=drop), "base")
    assert found.loc[0, ["low", "high"]].tolist() == pytest.approx(expected)


def test_more_requests_in_a_boot_are_not_more_evidence():
    samples = sweep({"a": 1.01})
    many = pd.concat([samples] * 50)
    pd.testing.assert_frame_equal(effects(many, "base"), effects(samples, "base"))


def test_one_boot_is_undecided_even_beside_arms_with_many():
    samples = sweep({"once": 2.0, "often": 2.0}).query("arm != 'once' or boot == 0")
    assert list(effects(samples, "base")["verdict"]) == ["undecided", "higher"]
    assert effects(sweep({"a": 2.0}, rounds=1), "base")["verdict"].item() == "undecided"


def test_an_arm_that_shares_no_round_with_the_baseline_is_undecided():
    samples = sweep({"a": 2.0, "b": 2.0}, rounds=6).query("(arm == 'a') == (`round` < 3)")
    assert effects(samples, "base").set_index("arm")["verdict"].to_dict() == {
        "a": "undecided",
        "b": "higher",
    }


def test_intervals_hold_together():
    arms = dict.fromkeys("abcdefgh", 1.0)
    found = [effects(sweep(arms, drift=0.02, seed=seed), "base") for seed in range(400)]
    missed = np.mean([((each["low"] > 1) | (each["high"] < 1)).any() for each in found])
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
        effects(spoil(sweep({"a": 1.0})), "base")
