"""Before any boot: what a run will cost, what it can find, and which patches cannot engage."""

import math
import statistics
from collections.abc import Sequence

from genesis_lab.catalogue.declaration import EngineFeatures, Patch
from genesis_lab.catalogue.features import derive_features
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.plan import PRESETS
from genesis_lab.errors import InputError
from genesis_lab.report.provenance import join_with_and
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.servers import estimate
from genesis_lab.runs.servers.arms import STOCK
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import models
from genesis_lab.server.spec import ServerSpec
from genesis_lab.stats import power
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation.experiment import AblationExperiment

BOOT_NOISE = 0.01


def _seconds_per_boot(experiment: AblationExperiment, trials: Sequence[Trial]) -> tuple[float, str]:
    """Returns the time for a boot and its workloads, and words for what that rests on."""
    measured = [
        trial.boot_seconds + sum(result.get("seconds", 0) for result in trial.result["workloads"])
        for trial in TIMING.ok_in(trials)
        if trial.boot_seconds
    ]
    if measured:
        return statistics.mean(measured), "going by the boots so far"
    speed = estimate.typical_speed(experiment)
    seconds = float(speed.boot_seconds)
    for workload in experiment.timed_workloads:
        prefill = (workload.prompt_tokens or 0) / speed.prefill_tok_s
        decode = workload.output_tokens / speed.decode_tok_s
        seconds += (workload.requests + workload.warm_ups) * (prefill + decode)
    return seconds, f"at {speed.boot_seconds} s per boot and {speed.decode_tok_s} tok/s"


def min_detectable_effect(experiment: AblationExperiment) -> float | None:
    """Returns the gain that the run finds four times in five, or None if it can decide none."""
    alpha = (ALPHA / 2 if experiment.stop_early else ALPHA) / len(experiment.timed_workloads)
    arms = len(experiment.servers)
    rounds = experiment.rounds
    if experiment.design not in ("factorial", "screening"):
        standard_error = BOOT_NOISE * math.sqrt(2 / rounds)
        return power.min_detectable_effect(
            standard_error, arms - 1, (arms - 1) * (rounds - 1), alpha
        )
    terms = len(experiment.factors)
    if experiment.design == "factorial":
        terms += math.comb(len(experiment.factors), 2)
    standard_error = 2 * BOOT_NOISE / math.sqrt(arms * rounds)
    dof = arms * rounds - len(experiment.schedule) - terms
    return power.min_detectable_effect(standard_error, terms + 1, dof, alpha)


def _forecast_features(server: ServerSpec, on_gpu: bool) -> EngineFeatures | None:
    """Returns None for a model whose config cannot be read here."""
    try:
        model = ModelShape(models.config(server.model))
    except InputError:
        return None
    return derive_features(server.engine, model, on_gpu=on_gpu, has_e4m3=False)


def _named_patches(server: ServerSpec) -> list[Patch]:
    """Leaves out a preset's patches, many of which are expected to have nothing to do."""
    plan = server.plan
    has_preset = any(reason in PRESETS for reason in plan.reasons.values())
    return [patch for patch in plan.patches if patch.id in plan.named or not has_preset]


def _inapplicable_patches(experiment: AblationExperiment) -> dict[str, list[Patch]]:
    """Returns by arm the patches that it names, and that its settings leave nothing to do."""
    on_gpu = estimate.runs_on_a_gpu(experiment)
    inapplicable = {}
    for arm, server in experiment.servers.items():
        named = _named_patches(server)
        features = _forecast_features(server, on_gpu) if named else None
        inapplicable[arm] = [patch for patch in named if features and not patch.applies(features)]
    return inapplicable


def cannot_engage(experiment: AblationExperiment) -> list[str]:
    """Returns a sentence for each such patch. In a design, only if no arm lets it engage."""
    idle_arms: dict[str, list[str]] = {}
    engaging = set()
    for arm, patches in _inapplicable_patches(experiment).items():
        idle_ids = [patch.id for patch in patches]
        engaging |= {patch.id for patch in _named_patches(experiment.servers[arm])} - {*idle_ids}
        for patch_id in idle_ids:
            idle_arms.setdefault(patch_id, []).append(arm)
    return [
        f"{patch_id} cannot engage in {'any arm' if experiment.mixes else join_with_and(arms)}: "
        f"it applies when {experiment.patch_info(patch_id).applies_when}."
        for patch_id, arms in idle_arms.items()
        if not (experiment.mixes and patch_id in engaging)
    ]


def refuse_if_nothing_can_engage(experiment: AblationExperiment) -> None:
    """Raises InputError if no patch that an arm adds to stock's has anything to do."""
    inapplicable = _inapplicable_patches(experiment)
    in_every_arm = set(experiment.planned_patches(STOCK))
    added = {arm: set(experiment.planned_patches(arm)) - in_every_arm for arm in experiment.servers}
    idle = {arm: {patch.id for patch in patches} for arm, patches in inapplicable.items()}
    if any(added.values()) and all(added[arm] <= idle[arm] for arm in added):
        raise InputError(
            f"none of these patches can engage, so nothing was booted. "
            f"{' '.join(cannot_engage(experiment))} Choose an experiment with such settings. To "
            "measure them here all the same, put them under `patches` in the experiment itself."
        )


def sentences(experiment: AblationExperiment, trials: Sequence[Trial], boots: int) -> list[str]:
    if not boots:
        return ["Nothing is left to boot."]
    seconds, basis = _seconds_per_boot(experiment, trials)
    boots_in_words = str(boots)
    if experiment.design == "blame":
        boots_in_words = f"about {boots}"
    elif experiment.stop_early:
        boots_in_words = f"at most {boots}"
    lines = estimate.sentences(experiment, boots_in_words, boots * seconds, basis)
    if experiment.design != "blame" and len(experiment.servers) > 1:
        effect = min_detectable_effect(experiment)
        lines.append(
            f"If boots differ by {BOOT_NOISE:.0%}, a change of {effect:.1%} is found four times "
            "in five."
            if effect
            else "No change of speed can be decided with so few boots: add rounds."
        )
    notes = (note for server in experiment.servers.values() for note in server.plan.notes)
    return [*lines, *cannot_engage(experiment), *dict.fromkeys(notes)]
