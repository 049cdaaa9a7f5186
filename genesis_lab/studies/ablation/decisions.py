"""An ablation's verdicts: is each arm's output right, did its patches run, and is it faster?"""

import numpy as np
import pandas as pd

from genesis_lab.runs.memo import cached_per_run
from genesis_lab.server import precision
from genesis_lab.stats import request_noise
from genesis_lab.stats.effects import effects
from genesis_lab.studies.ablation import output_check, samples, tables
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.references import why_unchecked

PASSED, FAILED, UNCHECKED = "passed", "failed", "not checked"
SPEED_WORDS = {"higher": "faster", "lower": "slower"}
# Verdicts that stand in for a speed verdict.
BASELINE, NO_BOOT, WRONG, IDLE = "baseline", "no boot", "wrong output", "never engaged"
ONE_BOOT = "undecided: one boot"
UNSCORED, NO_BASELINE, WRONG_BASELINE = "not scored yet", "no baseline", "baseline is wrong"


@cached_per_run
def output_checks(run: AblationRun) -> dict[str, output_check.ArmCheck]:
    return output_check.by_arm(run.experiment, run.trials)


def figures_of(check: output_check.Check | None) -> dict[str, float]:
    """Missing where the arm was not scored, or the rule does not use them."""
    distance = check.distance if check else None
    return {
        "scored_tokens": check.tokens if check else 0,
        "agreement": check.agreement if check else np.nan,
        "regret_nats": check.regret_nats if check else np.nan,
        "distance": distance.own if distance else np.nan,
        "stock_distance": distance.stock if distance else np.nan,
        "limit": distance.limit if distance else np.nan,
    }


@cached_per_run
def outputs(run: AblationRun) -> pd.DataFrame:
    """One row an arm, over all its workloads."""
    boots, rows = tables.workloads(run), {}
    for arm in run.experiment.servers:
        check = output_checks(run).get(arm)
        booted = set(boots.loc[boots["arm"] == arm, "boot"])
        why = why_unchecked(run.experiment, arm)
        if check and check.is_wrong:
            output = FAILED
        elif check and check.boots == booted:
            output = PASSED
        else:
            output, why = UNCHECKED, why or (UNSCORED if booted else NO_BOOT)
        figures = figures_of(check.overall if check else None)
        rows[arm] = {"boots": len(booted), "output": output, "why": why, **figures}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("arm")


def may_lose_needles(run: AblationRun, arm: str) -> bool:
    """A compressed cache may lose one by chance. That is its cost, and no fault of the arm's."""
    server = run.experiment.servers[arm]
    return precision.has_compressed_cache(server) and not precision.lossy_patches(server)


def recall(run: AblationRun) -> pd.DataFrame:
    """By arm: needles hidden, those recalled, and those missed that the baseline recalled."""
    needles, same = tables.needles(run), ["round", "workload", "request"]
    base = needles[needles["arm"] == run.experiment.baseline_arm].set_index(same)["recalled"]
    in_baseline = base.reindex(needles.set_index(same).index, fill_value=False).to_numpy(bool)
    lost = needles.assign(lost=in_baseline & ~needles["recalled"].to_numpy(bool))
    return lost.groupby("arm", sort=False).agg(
        hidden=("recalled", "size"), recalled=("recalled", "sum"), lost=("lost", "sum")
    )


def idle_patches(run: AblationRun) -> dict[tuple[str, str], list[str]]:
    """By (arm, workload), the patches that were installed and never ran."""
    counts = tables.engagement(run).groupby(["arm", "workload", "patch"])["count"].sum()
    idle: dict[tuple[str, str], list[str]] = {}
    for arm, workload, patch in counts[counts == 0].index:
        idle.setdefault((arm, workload), []).append(patch)
    return idle


def _withheld(arm: str, baseline: str, checks: pd.DataFrame) -> str | None:
    """Why an arm gets no speed verdict, if it does not."""
    own, base = checks.loc[arm], checks.loc[baseline]
    if own["boots"] == 0:
        return NO_BOOT
    if own["output"] == FAILED:
        return WRONG
    if arm == baseline:
        return BASELINE
    if base["boots"] == 0:
        return NO_BASELINE
    if base["output"] == FAILED:
        return WRONG_BASELINE
    return UNSCORED if UNSCORED in (own["why"], base["why"]) else None


@cached_per_run
def verdicts(run: AblationRun) -> pd.DataFrame:
    """Decode speed against the baseline, for each arm and workload. All intervals hold at once."""
    experiment, baseline = run.experiment, run.experiment.baseline_arm
    checks, idle = outputs(run), idle_patches(run)
    withheld = {arm: _withheld(arm, baseline, checks) for arm in experiment.servers}
    compared = [arm for arm, why in withheld.items() if why in (None, BASELINE)]
    timed = samples.decode_speeds(tables.requests(run))
    timed = timed[timed["arm"].isin(compared)]
    alpha, noise = samples.alpha(experiment, run.trials), request_noise.estimate(timed)
    # However often it is timed, a server that was already running is one boot.
    running = [arm for arm, server in experiment.servers.items() if server.url]
    in_baseline = set(tables.installed(run, baseline))
    retired_in_baseline = set(experiment.servers[baseline].plan.retired)

    rows = []
    for workload in (workload.name for workload in experiment.timed_workloads):
        own, found = timed[timed["workload"] == workload], {}
        if baseline in set(own["arm"]):
            each = effects(own, baseline, alpha=alpha, borrowed_noise=noise)
            is_one_boot = each["arm"].isin(running) | (baseline in running)
            each.loc[is_one_boot, ["low", "high", "verdict"]] = np.nan, np.nan, ONE_BOOT
            found = each.set_index("arm").to_dict("index")
        for arm in experiment.servers:
            added = set(tables.installed(run, arm)) - in_baseline
            row = {"verdict": withheld[arm] or "undecided"}
            asked = added or set(experiment.servers[arm].plan.retired) - retired_in_baseline
            never_ran = {*idle.get((arm, workload), ()), *idle.get((arm, tables.THE_BOOT), ())}
            if withheld[arm] is None and asked and added <= never_ran:
                row = {"verdict": IDLE}
            elif arm in found:
                row = found[arm] | {"verdict": SPEED_WORDS.get(v := found[arm]["verdict"], v)}
            rows.append({"workload": workload, "arm": arm, **row})
    return pd.DataFrame(rows, columns=["workload", "arm", "ratio", "low", "high", "verdict"])


def geometric_means(requests: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    logs = np.log(requests.set_index(keys)[samples.SPEEDS])
    return np.exp(logs.groupby(keys, sort=False).mean())


@cached_per_run
def metrics(run: AblationRun) -> pd.DataFrame:
    """By workload and arm. Speeds are geometric means over requests."""
    keys, requests = ["workload", "arm"], tables.requests(run)
    within = requests.groupby([*keys, "boot"])["decode_tok_s"].agg(["std", "mean"])
    boots = tables.workloads(run).groupby(keys)
    sums = boots.sum(numeric_only=True, min_count=1)
    drafts = sums["drafts"].where(sums["drafts"] > 0)
    accepted = boots["by_position"].agg(lambda each: list(map(sum, zip(*each, strict=False))))
    return geometric_means(requests, keys).assign(
        variation=(within["std"] / within["mean"]).groupby(keys).mean(),
        loops=requests.groupby(keys)["loops"].mean(),
        total_tok_s=sums["tokens"] / sums["seconds"],
        acceptance_length=1 + sums["accepted"] / drafts,
        by_position=pd.Series(
            {key: np.divide(own, drafts[key]) for key, own in accepted.items()}, dtype=object
        ),
        cache_hit_rate=sums["cache_hits"] / sums["cache_queries"].where(sums["cache_queries"] > 0),
        joules_a_token=sums["joules"] / sums["tokens"],
        watts=boots["watts"].max(),
        peak_gib=boots["peak_bytes"].max() / 2**30,
    )
