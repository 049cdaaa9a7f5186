"""Decides which of the patches that never ran deserve a warning, and why they did not run."""

import contextlib
from dataclasses import dataclass
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.registry import all_patches
from genesis_lab.catalogue.traffic import Traffic
from genesis_lab.errors import InputError
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.memo import cached_per_run
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.workloads.prompts import Workload
from genesis_lab.workloads.results import TimingResult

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


def _timed_boots(run: AblationRun, arm: str) -> list[Trial[TimingResult]]:
    return [trial for trial in TIMING.ok_in(run.trials) if trial.arm == arm]


def _from_receipts(run: AblationRun, arm: str, key: str) -> list[Any]:
    """Returns this key of each of the arm's receipts. Those of older runs may lack it."""
    receipts = (receipt for boot in _timed_boots(run, arm) for receipt in boot.result["receipts"])
    return [receipt[key] for receipt in receipts if key in receipt]


def _declaration(patch_id: str) -> Patch | None:
    """Returns None for a patch of someone else's run that is not installed here."""
    patch = all_patches().get(patch_id)
    return patch if isinstance(patch, Patch) else None


def applicability(run: AblationRun, arm: str, patch_id: str) -> Applicability:
    """Goes by the workers, else by the boot's forecast, else by the experiment's options."""
    checks = [by_id[patch_id] for by_id in _from_receipts(run, arm, "checks") if patch_id in by_id]
    answers = [check["applies"] for check in checks]
    # The stages of a pipeline hold different layers, and one that applies is enough.
    if any(answers):
        return Applicability(applies=True, from_workers=True)
    if answers and None not in answers:
        return Applicability(applies=False, reason=checks[0]["reason"], from_workers=True)
    forecasts = _from_receipts(run, arm, "forecast")
    if answers := [by_id[patch_id] for by_id in forecasts if patch_id in by_id]:
        return Applicability(applies=any(answers))
    patch = _declaration(patch_id)
    try:
        return Applicability(not patch or patch.applies(run.experiment.servers[arm].features))
    except InputError:
        # Another package's forecast failed, which must not keep the report from opening.
        return Applicability(applies=True)


def _traffic(run: AblationRun, arm: str, workload: Workload) -> Traffic:
    """Returns what a workload asked of the server, over all of the arm's boots."""
    server = run.experiment.servers[arm]
    results = [
        result
        for boot in _timed_boots(run, arm)
        for result in boot.result["workloads"]
        if result["name"] == workload.name
    ]
    lengths = [request["prompt_tokens"] for result in results for request in result["requests"]]
    asked_step = server.engine.get("max_num_batched_tokens")
    assumed_step = asked_step if isinstance(asked_step, int) else LARGEST_DEFAULT_STEP_TOKENS
    steps = _from_receipts(run, arm, "max_num_batched_tokens")
    return Traffic(
        longest_prompt_tokens=max([workload.prompt_tokens or 0, *lengths]),
        max_num_batched_tokens=min(steps, default=assumed_step),
        prefix_cache_hits=sum(result.get("cache_hits", 0) for result in results),
        speculative=bool(server.speculation),
        drafts=sum(result["drafts"] for result in results),
        sampled=workload.is_sampled,
    )


def _why_unreached(run: AblationRun, arm: str, patch_id: str, workload_name: str) -> str:
    """Returns nothing if the patch should have run, as it always should during the boot."""
    patch = _declaration(patch_id)
    for workload in run.experiment.timed_workloads_of(arm):
        if patch and workload.name == workload_name:
            with contextlib.suppress(InputError):
                return patch.why_unreached(_traffic(run, arm, workload)) or ""
    return ""


def _idle_workloads(run: AblationRun) -> dict[tuple[str, str], list[str]]:
    """Returns by (arm, patch) the workloads in which no boot counted the patch."""
    workloads: dict[tuple[str, str], list[str]] = {}
    for (arm, workload), patch_ids in decisions.idle_patches(run).items():
        for patch_id in patch_ids:
            workloads.setdefault((arm, patch_id), []).append(workload)
    return workloads


@cached_per_run
def worth_a_warning(run: AblationRun) -> list[IdlePatch]:
    """Returns each idle patch that the user named, and of the others those that should have run."""
    experiment = run.experiment
    named = {
        arm: {*server.plan.named, *experiment.missing_patches(arm)}
        for arm, server in experiment.servers.items()
    }
    idle = []
    for (arm, patch_id), workloads in _idle_workloads(run).items():
        verdict = applicability(run, arm, patch_id)
        excuses = {name: _why_unreached(run, arm, patch_id, name) for name in workloads}
        reached = tuple(name for name in workloads if not excuses[name])
        if patch_id in named[arm]:
            excuse = "" if reached else excuses[workloads[0]]
            idle.append(IdlePatch(arm, patch_id, tuple(workloads), verdict, excuse))
        elif verdict.applies and reached:
            idle.append(IdlePatch(arm, patch_id, reached, verdict))
    return idle


@cached_per_run
def excused(run: AblationRun) -> dict[str, list[str]]:
    """Returns by arm the patches that never ran, and had nothing to do."""
    counts = tables.engagement(run).groupby(["arm", "patch"], sort=False)["count"].sum()
    warned_of = {(idle.arm, idle.patch_id) for idle in worth_a_warning(run)}
    patches: dict[str, list[str]] = {}
    for arm, patch_id in counts[counts == 0].index:
        if (arm, patch_id) not in warned_of:
            patches.setdefault(arm, []).append(patch_id)
    return patches
