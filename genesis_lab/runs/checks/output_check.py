"""The output check's verdicts, from what the references recorded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from genesis_lab.runs.checks import references
from genesis_lab.runs.checks.experiment import DEFAULT_MIN_AGREEMENT, TimedExperiment
from genesis_lab.runs.checks.lossy import allowed_nats, lossy_patches
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.stats.distance import Distance, distance
from genesis_lab.workloads.results import AnswerDistance, AnswerScore


@dataclass(frozen=True)
class Check:
    """The check of one arm's answers to one workload, or to all."""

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
        """Whether any one workload fails, so that short prompts cannot hide long ones."""
        return any(check.is_wrong for check in (self.overall, *self.by_workload.values()))


def required_agreement(experiment: TimedExperiment, trials: Sequence[Trial]) -> float | None:
    """Returns the agreement that an arm needs, or None if it is judged by its distance."""
    scores = references.recorded_scores(trials).values()
    is_format_1 = any("stock_choices" not in answers[0] for answers in scores)
    return experiment.min_agreement or (DEFAULT_MIN_AGREEMENT if is_format_1 else None)


def _check(
    scores: Sequence[AnswerScore],
    distances: Sequence[AnswerDistance],
    min_agreement: float | None,
    patch_nats: float,
) -> Check:
    tokens = sum(score["tokens"] for score in scores)
    agreement = sum(score["agreed"] for score in scores) / tokens
    regret = sum(score["regret_nats"] for score in scores) / tokens
    if min_agreement:
        return Check(tokens, agreement, regret, None, agreement < min_agreement)
    regrets = (
        ((answer["prompt_digest"], position), arm_regret, stock_regret)
        for answer in distances
        for position, arm_regret, stock_regret in answer["regrets"]
    )
    measured = distance(regrets, tokens, patch_nats)
    return Check(tokens, agreement, regret, measured, measured.is_too_far)


def check_arms(experiment: TimedExperiment, trials: Sequence[Trial]) -> dict[str, ArmCheck]:
    """Checks each arm that has a boot with all the records that the rule needs."""
    min_agreement = required_agreement(experiment, trials)
    scores = references.recorded_scores(trials)
    distances = references.recorded_distances(trials)
    ready_ids = scores.keys() if min_agreement else distances.keys()
    boot_ids = defaultdict(list)
    for trial in TIMING.ok_in(trials):
        if trial.id in ready_ids and trial.arm in experiment.servers:
            boot_ids[trial.arm].append(trial.id)

    checks = {}
    for arm, ids in boot_ids.items():
        arm_scores = [score for id_ in ids for score in scores[id_]]
        arm_distances = [answer for id_ in ids for answer in distances.get(id_, ())]
        patch_nats = allowed_nats(lossy_patches(experiment, trials, arm))
        by_workload = {
            workload: _check(
                [score for score in arm_scores if score["workload"] == workload],
                [answer for answer in arm_distances if answer["workload"] == workload],
                min_agreement,
                patch_nats,
            )
            for workload in dict.fromkeys(score["workload"] for score in arm_scores)
        }
        overall = _check(arm_scores, arm_distances, min_agreement, patch_nats)
        checks[arm] = ArmCheck(frozenset(ids), overall, by_workload)
    return checks
