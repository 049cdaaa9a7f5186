"""An ablation's verdicts: is each arm's output right, did its patches run, and is it faster?"""

import numpy as np
import pandas as pd

from genesis_lab.runs.checks import output_check
from genesis_lab.runs.checks.lossy import lossy_patches
from genesis_lab.runs.checks.references import why_unchecked
from genesis_lab.runs.memo import cached_per_run
from genesis_lab.server import precision
from genesis_lab.stats import request_noise
from genesis_lab.stats.effects import effects
from genesis_lab.studies.ablation import samples, tables
from genesis_lab.studies.ablation.experiment import AblationRun

PASSED, FAILED, UNCHECKED = "passed", "failed", "not checked"
SPEED_WORDS = {"higher": "faster", "lower": "slower"}
# Verdicts that stand in for a speed verdict.
BASELINE, NO_BOOT, WRONG, IDLE = "baseline", "no boot", "wrong output", "never engaged"
ONE_BOOT = "undecided: one boot"
UNSCORED, NO_BASELINE, WRONG_BASELINE = "not scored yet", "no baseline", "baseline is wrong"


@cached_per_run
def output_checks(run: AblationRun) -> dict[str, output_check.ArmCheck]:
    return output_check.check_arms(run.experiment, run.trials)


def check_numbers(check: output_check.Check | None) -> dict[str, float]:
    """Returns a check's numbers: NaN where the arm was not scored, or its rule has no such."""
    distance = check.distance if check else None
    return {
        "scored_tokens": check.tokens if check else 0,
        "agreement": check.agreement if check else np.nan,
        "regret_nats": check.regret_nats if check else np.nan,
        "distance": distance.arm if distance else np.nan,
        "stock_distance": distance.stock if distance else np.nan,
        "limit": distance.limit if distance else np.nan,
    }


@cached_per_run
def outputs(run: AblationRun) -> pd.DataFrame:
    """Returns the output check of each arm, over all its workloads."""
    workloads = tables.workloads(run)
    checks = output_checks(run)
    rows = {}
    for arm in run.experiment.servers:
        check = checks.get(arm)
        boots = set(workloads.loc[workloads["arm"] == arm, "boot"])
        why = why_unchecked(run.experiment, arm)
        if check and check.is_wrong:
            output = FAILED
        elif check and check.boots == boots:
            output = PASSED
        else:
            output = UNCHECKED
            why = why or (UNSCORED if boots else NO_BOOT)
        numbers = check_numbers(check.overall if check else None)
        rows[arm] = {"boots": len(boots), "output": output, "why": why, **numbers}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("arm")


def may_lose_needles(run: AblationRun, arm: str) -> bool:
    """Whether a lost needle is the cost of the arm's compressed cache, and no fault of its own."""
    has_compressed_cache = precision.has_compressed_cache(run.experiment.servers[arm])
    return has_compressed_cache and not lossy_patches(run.experiment, run.trials, arm)


def recall(run: AblationRun) -> pd.DataFrame:
    """Returns by arm the needles hidden, those recalled, and those that only the baseline found."""
    needles = tables.needles(run)
    keys = ["round", "workload", "request"]
    baseline = needles[needles["arm"] == run.experiment.baseline_arm].set_index(keys)["recalled"]
    in_baseline = baseline.reindex(needles.set_index(keys).index, fill_value=False).to_numpy(bool)
    needles["lost"] = in_baseline & ~needles["recalled"].to_numpy(bool)
    return needles.groupby("arm", sort=False).agg(
        hidden=("recalled", "size"), recalled=("recalled", "sum"), lost=("lost", "sum")
    )


def idle_patches(run: AblationRun) -> dict[tuple[str, str], list[str]]:
    """Returns by (arm, workload) the patches that were installed and never ran."""
    counts = tables.engagement(run).groupby(["arm", "workload", "patch"])["count"].sum()
    idle: dict[tuple[str, str], list[str]] = {}
    for arm, workload, patch in counts[counts == 0].index:
        idle.setdefault((arm, workload), []).append(patch)
    return idle


def _why_no_speed_verdict(arm: str, baseline: str, checks: pd.DataFrame) -> str | None:
    arm_check = checks.loc[arm]
    baseline_check = checks.loc[baseline]
    if arm_check["boots"] == 0:
        return NO_BOOT
    if arm_check["output"] == FAILED:
        return WRONG
    if arm == baseline:
        return BASELINE
    if baseline_check["boots"] == 0:
        return NO_BASELINE
    if baseline_check["output"] == FAILED:
        return WRONG_BASELINE
    return UNSCORED if UNSCORED in (arm_check["why"], baseline_check["why"]) else None


def _speed_effects(run: AblationRun, arms: list[str]) -> dict[tuple[str, str], dict[str, object]]:
    """Returns the ratio, interval and verdict of these arms, by workload and arm."""
    experiment = run.experiment
    baseline = experiment.baseline_arm
    speeds = samples.decode_speeds(tables.requests(run))
    speeds = speeds[speeds["arm"].isin(arms)]
    alpha = samples.alpha(experiment, run.trials)
    noise = request_noise.estimate(speeds)
    # However often it is timed, a server that was already running is one boot.
    running = [arm for arm, server in experiment.servers.items() if server.url]
    by_workload_and_arm = {}
    for workload, rows in speeds.groupby("workload", sort=False):
        if baseline not in set(rows["arm"]):
            continue
        ratios = effects(rows, baseline, alpha=alpha, borrowed_noise=noise)
        is_one_boot = ratios["arm"].isin(running) | (baseline in running)
        ratios.loc[is_one_boot, ["low", "high", "verdict"]] = np.nan, np.nan, ONE_BOOT
        for row in ratios.to_dict("records"):
            row["verdict"] = SPEED_WORDS.get(row["verdict"], row["verdict"])
            by_workload_and_arm[workload, row["arm"]] = row
    return by_workload_and_arm


def _idle_arms(run: AblationRun) -> set[tuple[str, str]]:
    """Returns each (workload, arm) in which none of the patches that the arm adds ran."""
    experiment = run.experiment
    installed = tables.installed_patches(run)
    idle = idle_patches(run)
    retired = {arm: set(server.plan.retired) for arm, server in experiment.servers.items()}
    pairs = set()
    for arm in experiment.servers:
        added = set(installed[arm]) - set(installed[experiment.baseline_arm])
        if not (added or retired[arm] - retired[experiment.baseline_arm]):
            continue
        for workload in experiment.timed_workloads:
            never_ran = {*idle.get((arm, workload.name), ()), *idle.get((arm, tables.THE_BOOT), ())}
            if added <= never_ran:
                pairs.add((workload.name, arm))
    return pairs


@cached_per_run
def verdicts(run: AblationRun) -> pd.DataFrame:
    """Returns decode speed against the baseline by workload and arm. All intervals hold at once."""
    experiment = run.experiment
    checks = outputs(run)
    withheld = {
        arm: _why_no_speed_verdict(arm, experiment.baseline_arm, checks)
        for arm in experiment.servers
    }
    speed_effects = _speed_effects(
        run, [a for a, why in withheld.items() if why in (None, BASELINE)]
    )
    idle_arms = _idle_arms(run)
    rows = []
    for workload in experiment.timed_workloads:
        for arm in experiment.servers:
            row: dict[str, object] = {"workload": workload.name, "arm": arm}
            if withheld[arm]:
                row["verdict"] = withheld[arm]
            elif (workload.name, arm) in idle_arms:
                row["verdict"] = IDLE
            else:
                row |= speed_effects.get((workload.name, arm), {"verdict": "undecided"})
            rows.append(row)
    return pd.DataFrame(rows, columns=["workload", "arm", "ratio", "low", "high", "verdict"])


def geometric_means(requests: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    logs = np.log(requests.set_index(keys)[samples.SPEEDS])
    return np.exp(logs.groupby(keys, sort=False).mean())


def rates(sums: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns the rates that follow from the counters of `tables.workloads`, or their sums."""
    drafts = sums["drafts"].where(sums["drafts"] > 0)
    accepted = sums["accepted"].where(sums["accepted"] > 0)
    cache_queries = sums["cache_queries"].where(sums["cache_queries"] > 0)
    return {
        "total_tok_s": sums["output_tokens"] / sums["seconds"],
        "acceptance_length": 1 + sums["accepted"] / drafts,
        "context_share": sums["accepted_from_context"] / accepted,
        "cache_hit_rate": sums["cache_hits"] / cache_queries,
        "joules_per_token": sums["joules"] / sums["output_tokens"],
    }


@cached_per_run
def metrics(run: AblationRun) -> pd.DataFrame:
    """Returns the metrics by workload and arm. Speeds are geometric means over requests."""
    keys = ["workload", "arm"]
    requests = tables.requests(run)
    within_boots = requests.groupby([*keys, "boot"])["decode_tok_s"].agg(["std", "mean"])
    boots = tables.workloads(run).groupby(keys)
    sums = boots.sum(numeric_only=True, min_count=1)
    drafts = sums["drafts"].where(sums["drafts"] > 0)
    accepted = boots["accepted_by_position"].agg(
        lambda per_boot: list(map(sum, zip(*per_boot, strict=False)))
    )
    acceptance = {key: np.divide(counts, drafts[key]) for key, counts in accepted.items()}
    return geometric_means(requests, keys).assign(
        variation=(within_boots["std"] / within_boots["mean"]).groupby(keys).mean(),
        loops=requests.groupby(keys)["loops"].mean(),
        acceptance_by_position=pd.Series(acceptance, dtype=object),
        power_limit_w=boots["power_limit_watts"].max(),
        peak_gib=boots["peak_memory_bytes"].max() / 2**30,
        cache_tokens=boots["cache_tokens"].min(),
        **rates(sums),
    )


def verdicts_with_metrics(run: AblationRun) -> pd.DataFrame:
    return verdicts(run).join(metrics(run), on=["workload", "arm"])
