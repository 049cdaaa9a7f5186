"""The output check's verdicts, from what the references recorded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import precision
from genesis_lab.stats.distance import Distance, distance
from genesis_lab.studies.ablation import references
from genesis_lab.studies.ablation.experiment import DEFAULT_MIN_AGREEMENT, AblationExperiment
from genesis_lab.studies.ablation.trials import TIMING

Records = list[dict[str, Any]]


@dataclass(frozen=True)
class Check:
    """Of one arm's answers to one workload, or to all."""

    tokens: int
    # The share of tokens that stock with the same cache ranks first too, and their mean regret.
    agreement: float
    regret_nats: float
    distance: Distance | None
    is_wrong: bool


@dataclass(frozen=True)
class ArmCheck:
    # The timing trials that it covers.
    boots: frozenset[str]
    overall: Check
    by_workload: dict[str, Check]

    @property
    def is_wrong(self) -> bool:
        """Any one workload fails it, so short prompts cannot hide long ones."""
        return any(check.is_wrong for check in (self.overall, *self.by_workload.values()))


def least_agreement(experiment: AblationExperiment, trials: Sequence[Trial]) -> float | None:
    """The agreement that an arm needs, or None if it is judged by its distance."""
    scores = references.recorded(trials, "scores").values()
    is_format_1 = any("stock_choices" not in own[0] for own in scores)
    return experiment.min_agreement or (DEFAULT_MIN_AGREEMENT if is_format_1 else None)


def _check(scores: Records, distances: Records, least: float | None, is_lossy: bool) -> Check:
    tokens = sum(score["tokens"] for score in scores)
    agreement = sum(score["agreed"] for score in scores) / tokens
    regret = sum(score["regret_nats"] for score in scores) / tokens
    if least:
        return Check(tokens, agreement, regret, None, agreement < least)
    regrets = (
        ((answer["prompt_digest"], position), own, stock)
        for answer in distances
        for position, own, stock in answer["regrets"]
    )
    found = distance(regrets, tokens, is_lossy)
    return Check(tokens, agreement, regret, found, found.is_too_far)


def _by_workload(records: Records) -> dict[str, Records]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record["workload"]].append(record)
    return grouped


def by_arm(experiment: AblationExperiment, trials: Sequence[Trial]) -> dict[str, ArmCheck]:
    """Of the arms that have a boot with all that the rule needs."""
    least = least_agreement(experiment, trials)
    scores = references.recorded(trials, "scores")
    distances = references.recorded(trials, "distances")
    boots = defaultdict(list)
    for trial in trials:
        is_ready = trial.id in (scores if least else distances)
        if trial.kind == TIMING.name and trial.ok and is_ready and trial.arm in experiment.servers:
            boots[trial.arm].append(trial.id)

    checks = {}
    for arm, ids in boots.items():
        own_scores = [score for id_ in ids for score in scores[id_]]
        own_distances = [answer for id_ in ids for answer in distances.get(id_, ())]
        is_lossy = bool(precision.lossy_patches(experiment.servers[arm]))
        of_workload = _by_workload(own_distances)
        by_workload = {
            workload: _check(each, of_workload[workload], least, is_lossy)
            for workload, each in _by_workload(own_scores).items()
        }
        overall = _check(own_scores, own_distances, least, is_lossy)
        checks[arm] = ArmCheck(frozenset(ids), overall, by_workload)
    return checks
