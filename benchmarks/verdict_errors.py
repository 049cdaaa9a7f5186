"""How often `effects` is wrong on simulated sweeps, beside a t-test that pools the requests.

    python benchmarks/verdict_errors.py data/verdict-errors.json

A sweep has a baseline and 20 arms, five rounds, and five requests a boot. Speed varies by 2%
between rounds, 1% between boots and 0.5% between requests.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from genesis_lab.analysis import effects

SWEEPS, ARMS, ROUNDS, REQUESTS = 2000, 21, 5, 5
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


def main(target: Path) -> None:
    null = pd.DataFrame(simulate(seed, 1.0) for seed in range(SWEEPS)).mean()
    gain = pd.DataFrame(simulate(SWEEPS + seed, GAIN) for seed in range(SWEEPS)).mean()
    shares = pd.concat([null.filter(like="alarm"), gain.filter(regex="covers|finds")]).to_dict()
    target.write_text(json.dumps({"sweeps": SWEEPS, "shares": shares}, indent=1) + "\n")
    print(shares)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
