"""How often `effects` is wrong on simulated sweeps, beside a t-test that pools the requests.

    python benchmarks/verdict_errors.py data/verdict-errors.json

A sweep has a baseline and 20 arms, five rounds, and five requests per boot. Speed varies by 2%
between rounds, 1% between boots and 0.5% between requests. The same noise goes into sweeps of one
arm that may stop early, and into screens of 20 factors.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from genesis_lab.analysis import effects
from genesis_lab.stats import factors, power
from genesis_lab.studies.ablation import designs

SWEEPS = 2000
ARMS = 21
ROUNDS = 5
REQUESTS = 5
FACTORS = 20
# Of a sweep that may stop early.
MAX_ROUNDS = 10
DRIFT = 0.02
BOOT_NOISE = 0.01
REQUEST_NOISE = 0.005
GAIN = 1.03
ALPHA = 0.05
BASELINE = "0"


def _samples(speeds: np.ndarray, arms: np.ndarray, rounds: np.ndarray) -> pd.DataFrame:
    """Returns the frame that `effects` takes, with one boot per arm and round."""
    return pd.DataFrame(
        {"arm": arms.astype(str), "boot": rounds, "round": rounds, "value": speeds.ravel()}
    )


def simulate_sweep(seed: int, first_arm_ratio: float) -> dict[str, bool]:
    """Returns, per method, whether it flagged any arm, and whether it found the first faster."""
    rng = np.random.default_rng(seed)
    true_ratios = np.ones(ARMS)
    true_ratios[1] = first_arm_ratio
    speeds = true_ratios[:, None, None] * np.exp(
        rng.normal(0, DRIFT, (1, ROUNDS, 1))
        + rng.normal(0, BOOT_NOISE, (ARMS, ROUNDS, 1))
        + rng.normal(0, REQUEST_NOISE, (ARMS, ROUNDS, REQUESTS))
    )
    arms, rounds, _ = np.indices(speeds.shape).reshape(3, -1)
    estimates = effects(_samples(speeds, arms, rounds), BASELINE)
    is_covered = (estimates["low"] <= true_ratios[1:]) & (true_ratios[1:] <= estimates["high"])
    outcomes = {
        "effects_alarm": estimates["verdict"].isin(["higher", "lower"]).any(),
        "effects_covers": is_covered.all(),
        "effects_finds": estimates["verdict"].iloc[0] == "higher",
    }
    for method, num_rounds in {"pooled": ROUNDS, "one_boot_pooled": 1}.items():
        pooled = speeds[:, :num_rounds].reshape(ARMS, -1)
        test = stats.ttest_ind(pooled[1:], pooled[:1], axis=1, equal_var=False)
        outcomes[f"{method}_alarm"] = (test.pvalue < ALPHA).any()
        outcomes[f"{method}_finds"] = test.pvalue[0] < ALPHA and test.statistic[0] > 0
    return outcomes


def simulate_early_stop(seed: int, true_ratio: float) -> dict[str, float]:
    """Returns when a sweep of one arm stopped, and whether its interval missed the true ratio.

    Both methods test after every round: "early" with that round's share of the error rate, as the
    study does, and "peeking" with all of it.
    """
    rng = np.random.default_rng(seed)
    drift = rng.normal(0, DRIFT, (MAX_ROUNDS, 1))
    boot_noise = rng.normal(0, BOOT_NOISE, (MAX_ROUNDS, 2))
    speeds = np.exp(drift + boot_noise) * [1, true_ratio]
    rounds, arms = np.indices(speeds.shape).reshape(2, -1)
    samples = _samples(speeds, arms, rounds)
    outcomes: dict[str, float] = {}
    for method in ("early", "peeking"):
        for num_rounds in range(power.FIRST_LOOK, MAX_ROUNDS + 1):
            alpha = power.alpha_at_look(num_rounds, MAX_ROUNDS) if method == "early" else ALPHA
            (estimate,) = effects(samples[: 2 * num_rounds], BASELINE, alpha=alpha).itertuples()
            if estimate.verdict != "undecided":
                break
        outcomes[f"{method}_misses"] = not estimate.low <= true_ratio <= estimate.high
        outcomes[f"{method}_rounds"] = num_rounds
    return outcomes


def simulate_screen(seed: int) -> bool:
    """Returns whether a screen finds three 5% effects, a 5% interaction of two, and no more."""
    rng = np.random.default_rng(seed)
    names = [f"F{index:02}" for index in range(FACTORS)]
    mixes = designs.mixes("screening", names)
    active = rng.choice(names, 3, replace=False)
    rows = []
    for round_index, arms in enumerate(designs.schedule("screening", list(mixes), 1)):
        drift = rng.normal(0, DRIFT)
        for arm in arms:
            is_on = [name in mixes[arm] for name in active]
            num_gains = sum(is_on) + all(is_on[:2])
            boot_speed = 1.05**num_gains * np.exp(drift + rng.normal(0, BOOT_NOISE))
            request_speeds = boot_speed * np.exp(rng.normal(0, REQUEST_NOISE, REQUESTS))
            rows += [(arm, 0, round_index, speed) for speed in request_speeds]
    assert len(rows) <= 40 * REQUESTS
    samples = pd.DataFrame(rows, columns=["arm", "boot", "round", "value"])
    estimates = factors.factor_effects(samples, mixes, names, "screened")
    estimates = estimates[estimates["kind"].isin([factors.SHARE, factors.INTERACTION])]
    decided = estimates[estimates["verdict"].isin(["higher", "lower"])]
    true_effects = {(name,) for name in active} | {tuple(sorted(active[:2]))}
    return set(decided["factors"]) == true_effects and set(decided["verdict"]) == {"higher"}


def main(target: Path) -> None:
    seeds = range(SWEEPS)
    no_gain = pd.DataFrame(simulate_sweep(seed, 1.0) for seed in seeds).mean()
    gain = pd.DataFrame(simulate_sweep(SWEEPS + seed, GAIN) for seed in seeds).mean()
    shares = pd.concat([no_gain.filter(like="alarm"), gain.filter(regex="covers|finds")]).to_dict()
    for case, true_ratio in {"none": 1.0, "gain": GAIN}.items():
        stops = pd.DataFrame(simulate_early_stop(seed, true_ratio) for seed in seeds).mean()
        shares |= stops.add_suffix(f"_{case}").to_dict()
    screens = [simulate_screen(seed) for seed in seeds]
    shares["screen_right"] = np.mean(screens)
    shares["screen_right_of_first_100"] = np.mean(screens[:100])
    target.write_text(json.dumps({"sweeps": SWEEPS, "shares": shares}, indent=1) + "\n")
    print(shares)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
