"""How often `effects` is wrong on simulated sweeps, beside a t-test that pools the requests.

    python benchmarks/verdict_errors.py data/verdict-errors.json

A sweep has a baseline and 20 arms, five rounds, and five requests a boot. Speed varies by 2%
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

SWEEPS, ARMS, ROUNDS, REQUESTS = 2000, 21, 5, 5
FACTORS, MOST_ROUNDS = 20, 10
DRIFT, BOOT_NOISE, REQUEST_NOISE, GAIN = 0.02, 0.01, 0.005, 1.03


def simulate(seed: int, first_arms_ratio: float) -> dict[str, bool]:
    random = np.random.default_rng(seed)
    truth = np.ones(ARMS)
    truth[1] = first_arms_ratio
    values = truth[:, None, None] * np.exp(
        random.normal(0, DRIFT, (1, ROUNDS, 1))
        + random.normal(0, BOOT_NOISE, (ARMS, ROUNDS, 1))
        + random.normal(0, REQUEST_NOISE, (ARMS, ROUNDS, REQUESTS))
    )
    arm, round_, _ = np.indices(values.shape).reshape(3, -1)
    columns = {"arm": arm.astype(str), "boot": round_, "round": round_, "value": values.ravel()}
    found = effects(pd.DataFrame(columns), "0")
    outcomes = {
        "effects_alarm": found["verdict"].isin(["higher", "lower"]).any(),
        "effects_covers": ((found["low"] <= truth[1:]) & (truth[1:] <= found["high"])).all(),
        "effects_finds": found["verdict"].iloc[0] == "higher",
    }
    for name, rounds in ("pooled", ROUNDS), ("one_boot_pooled", 1):
        pooled = values[:, :rounds].reshape(ARMS, -1)
        test = stats.ttest_ind(pooled[1:], pooled[:1], axis=1, equal_var=False)
        outcomes[f"{name}_alarm"] = (test.pvalue < 0.05).any()
        outcomes[f"{name}_finds"] = test.pvalue[0] < 0.05 and test.statistic[0] > 0
    return outcomes


def stop_early(seed: int, ratio: float) -> dict[str, float]:
    """Looks after every round, with the study's share of the error rate and with all of it."""
    random = np.random.default_rng(seed)
    logs = random.normal(0, DRIFT, (MOST_ROUNDS, 1)) + random.normal(
        0, BOOT_NOISE, (MOST_ROUNDS, 2)
    )
    round_, arm = np.indices(logs.shape).reshape(2, -1)
    values = (np.exp(logs) * [1, ratio]).ravel()
    boots = pd.DataFrame({"arm": arm.astype(str), "boot": round_, "round": round_, "value": values})
    outcomes: dict[str, float] = {}
    for name, alpha_at in ("early", power.alpha_at), ("peeking", lambda *_: 0.05):
        for done in range(power.FIRST_LOOK, MOST_ROUNDS + 1):
            (found,) = effects(
                boots[: 2 * done], "0", alpha=alpha_at(done, MOST_ROUNDS)
            ).itertuples()
            if found.verdict != "undecided":
                break
        outcomes |= {f"{name}_misses": not found.low <= ratio <= found.high, f"{name}_rounds": done}
    return outcomes


def screen(seed: int) -> bool:
    """Whether it finds three 5% effects, a 5% interaction of two of them, and nothing else."""
    random, names = np.random.default_rng(seed), [f"F{i:02}" for i in range(FACTORS)]
    mixes, active = designs.mixes("screening", names), random.choice(names, 3, replace=False)
    rows = []
    for round_, arms in enumerate(designs.schedule("screening", list(mixes), 1)):
        drift = random.normal(0, DRIFT)
        for arm in arms:
            on = [name in mixes[arm] for name in active]
            boot = 1.05 ** (sum(on) + all(on[:2])) * np.exp(drift + random.normal(0, BOOT_NOISE))
            wobbles = np.exp(random.normal(0, REQUEST_NOISE, REQUESTS))
            rows += [(arm, 0, round_, boot * wobble) for wobble in wobbles]
    assert len(rows) <= 40 * REQUESTS
    samples = pd.DataFrame(rows, columns=["arm", "boot", "round", "value"])
    found = factors.factor_effects(samples, mixes, names, "screened")
    found = found[found["kind"].isin([factors.SHARE, factors.INTERACTION])]
    decided = found[found["verdict"].isin(["higher", "lower"])]
    truth = {*((name,) for name in active), tuple(sorted(active[:2]))}
    return set(decided["factors"]) == truth and set(decided["verdict"]) == {"higher"}


def main(target: Path) -> None:
    null = pd.DataFrame(simulate(seed, 1.0) for seed in range(SWEEPS)).mean()
    gain = pd.DataFrame(simulate(SWEEPS + seed, GAIN) for seed in range(SWEEPS)).mean()
    shares = pd.concat([null.filter(like="alarm"), gain.filter(regex="covers|finds")]).to_dict()
    for name, ratio in ("none", 1.0), ("gain", GAIN):
        stops = pd.DataFrame(stop_early(seed, ratio) for seed in range(SWEEPS)).mean()
        shares |= stops.add_suffix(f"_{name}").to_dict()
    screens = list(map(screen, range(SWEEPS)))
    shares |= {
        "screen_right": np.mean(screens),
        "screen_right_of_first_100": np.mean(screens[:100]),
    }
    target.write_text(json.dumps({"sweeps": SWEEPS, "shares": shares}, indent=1) + "\n")
    print(shares)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
