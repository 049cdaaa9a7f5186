"""Of the patches that never ran, those that a report should speak of, and why they did not."""

from dataclasses import dataclass
from typing import Any

from genesis_lab.catalogue.registry import find_installable_patch
from genesis_lab.catalogue.traffic import Traffic
from genesis_lab.runs.memo import cached_per_run
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.trials import TIMING

# For a run that did not record its own. A smaller guess would expect more prompts to be split.
LARGEST_DEFAULT_STEP_TOKENS = 16_384


@dataclass(frozen=True)
class Applicability:
    applies: bool
    # What the workers found, if it does not.
    reason: str = ""
    from_workers: bool = False


@dataclass(frozen=True)
class IdlePatch:
    arm: str
    patch_id: str
    workloads: tuple[str, ...]
    applicability: Applicability
    # Why none of those workloads could reach it, if none could.
    why_unreached: str = ""


def _boots(run: AblationRun, arm: str) -> list[Trial]:
    return [
        trial for trial in run.trials if trial.kind == TIMING.name and trial.ok and trial.arm == arm
    ]


def _recorded(run: AblationRun, arm: str, key: str) -> list[Any]:
    """From every receipt of the arm that has this key. Those of older runs do not."""
    receipts = (receipt for boot in _boots(run, arm) for receipt in boot.result["receipts"])
    return [receipt[key] for receipt in receipts if key in receipt]


def applicability(run: AblationRun, arm: str, patch_id: str) -> Applicability:
    """By the workers, else by the boot's forecast, else by a forecast from the experiment file."""
    checks = [own[patch_id] for own in _recorded(run, arm, "checks") if patch_id in own]
    answers = [check["applies"] for check in checks]
    # The stages of a pipeline hold different layers, and one that applies is enough.
    if any(answers):
        return Applicability(applies=True, from_workers=True)
    if answers and None not in answers:
        return Applicability(applies=False, reason=checks[0]["reason"], from_workers=True)
    if forecasts := [own[patch_id] for own in _recorded(run, arm, "forecast") if patch_id in own]:
        return Applicability(applies=any(forecasts))
    return Applicability(
        applies=find_installable_patch(patch_id).applies(run.experiment.servers[arm].features)
    )


def _traffic(run: AblationRun, arm: str, name: str) -> Traffic | None:
    """Of the workload of that name, over the arm's boots. None for the boot itself."""
    workload = next((each for each in run.experiment.timed_workloads if each.name == name), None)
    if workload is None:
        return None
    server = run.experiment.servers[arm]
    measured = [w for boot in _boots(run, arm) for w in boot.result["workloads"]]
    measured = [each for each in measured if each["name"] == name]
    lengths = [request.get("prompt_tokens", 0) for each in measured for request in each["requests"]]
    asked_step = server.engine.get("max_num_batched_tokens")
    assumed_step = asked_step if isinstance(asked_step, int) else LARGEST_DEFAULT_STEP_TOKENS
    steps = _recorded(run, arm, "max_num_batched_tokens")
    return Traffic(
        longest_prompt_tokens=max([workload.prompt_tokens or 0, *lengths]),
        max_num_batched_tokens=min(steps, default=assumed_step),
        prefix_cache_hits=sum(each.get("cache_hits", 0) for each in measured),
        speculative=bool(server.speculation),
        drafts=sum(each.get("drafts", 0) for each in measured),
        sampled=workload.temperature > 0,
    )


def _why_unreached(run: AblationRun, arm: str, patch_id: str, workload: str) -> str:
    traffic = _traffic(run, arm, workload)
    return (find_installable_patch(patch_id).why_unreached(traffic) or "") if traffic else ""


def _never_ran(run: AblationRun) -> dict[tuple[str, str], list[str]]:
    """By (arm, patch), the workloads in which no boot counted it."""
    found: dict[tuple[str, str], list[str]] = {}
    for (arm, workload), patch_ids in decisions.idle_patches(run).items():
        for patch_id in patch_ids:
            found.setdefault((arm, patch_id), []).append(workload)
    return found


@cached_per_run
def worth_a_warning(run: AblationRun) -> list[IdlePatch]:
    """Every idle patch that the user named. Of the others, only those that should have run."""
    found = []
    for (arm, patch_id), workloads in _never_ran(run).items():
        verdict = applicability(run, arm, patch_id)
        excuses = {name: _why_unreached(run, arm, patch_id, name) for name in workloads}
        reached = tuple(name for name in workloads if not excuses[name])
        if patch_id in run.experiment.servers[arm].plan.named:
            excuse = "" if reached else excuses[workloads[0]]
            found.append(IdlePatch(arm, patch_id, tuple(workloads), verdict, excuse))
        elif verdict.applies and reached:
            found.append(IdlePatch(arm, patch_id, reached, verdict))
    return found
