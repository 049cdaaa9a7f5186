"""Before any boot: what a sweep will cost, what it can find, and which patches cannot engage."""

import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import replace

from genesis_lab.catalogue.declaration import EngineFeatures
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.plan import RECOMMENDED
from genesis_lab.errors import InputError
from genesis_lab.report.provenance import join_with_and
from genesis_lab.runs.servers import estimate
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import gpus, models
from genesis_lab.server.spec import ServerSpec
from genesis_lab.stats import power
from genesis_lab.stats.regression import ALPHA
from genesis_lab.studies.ablation.experiment import AblationExperiment

BOOT_NOISE = 0.01
# Seconds a boot, and tokens a second in prefill and decode: SmolLM2 on a CPU, and a 27B on a 3090.
ON_A_CPU, ON_A_GPU = (40, 200, 10), (150, 1000, 50)


def _on_a_gpu(experiment: AblationExperiment) -> bool:
    return experiment.device == "cuda" or (
        experiment.device == "auto" and bool(gpus.visible(os.environ))
    )


def _seconds_a_boot(experiment: AblationExperiment, trials: Sequence[Trial]) -> tuple[float, str]:
    seen = [
        t.boot_seconds + sum(workload.get("seconds", 0) for workload in t.result["workloads"])
        for t in trials
        if t.boot_seconds and "workloads" in t.result
    ]
    if seen:
        return statistics.mean(seen), "going by the boots so far"
    boot, prefill, decode = ON_A_GPU if _on_a_gpu(experiment) else ON_A_CPU
    work = sum(
        (w.requests + w.warm_ups) * ((w.prompt_tokens or 0) / prefill + w.output_tokens / decode)
        for w in experiment.timed_workloads
    )
    return boot + work, f"at {boot} s a boot and {decode} tok/s"


def smallest_effect(experiment: AblationExperiment) -> float | None:
    alpha = (ALPHA / 2 if experiment.stop_early else ALPHA) / len(experiment.timed_workloads)
    arms, rounds, count = len(experiment.servers), experiment.rounds, len(experiment.factors)
    if experiment.design not in ("factorial", "screening"):
        error, dof = BOOT_NOISE * math.sqrt(2 / rounds), (arms - 1) * (rounds - 1)
        return power.smallest_effect(error, arms - 1, dof, alpha)
    terms = count + math.comb(count, 2) * (experiment.design == "factorial")
    dof = arms * rounds - len(experiment.schedule) - terms
    return power.smallest_effect(2 * BOOT_NOISE / math.sqrt(arms * rounds), terms + 1, dof, alpha)


def _facts(server: ServerSpec, on_a_gpu: bool) -> EngineFeatures | None:
    """As the server would find them. Where it may be either, the side on which a patch applies."""
    try:
        model = ModelShape(models.config(server.model))
    except InputError:
        return None
    scheme, has_gdn = model.setting("quantization_config"), model.has("linear_num_value_heads")
    method = scheme.get("quant_method") if isinstance(scheme, dict) else None
    return replace(
        server.features,
        quantization=server.engine.get("quantization") or method,
        has_experts=model.has_experts,
        has_e4m3=False,
        has_gdn=has_gdn,
        has_untied_table_on_gpu=on_a_gpu and not model.setting("tie_word_embeddings"),
        compiled=on_a_gpu and not has_gdn and not server.engine.get("enforce_eager"),
    )


def cannot_engage(experiment: AblationExperiment) -> list[str]:
    """In a design, a patch is flagged only if no arm lets it engage."""
    idle: dict[tuple[str, str], list[str]] = {}
    engages, on_a_gpu = set(), _on_a_gpu(experiment)
    for arm, server in experiment.servers.items():
        named = [p for p in server.plan.patches if server.plan.reasons[p.id] != RECOMMENDED]
        for patch in named if named and (facts := _facts(server, on_a_gpu)) else ():
            if facts and patch.applies(facts):
                engages.add(patch.id)
            else:
                idle.setdefault((patch.id, patch.applies_when), []).append(arm)
    return [
        f"{patch} cannot engage in {'any arm' if experiment.mixes else join_with_and(arms)}: "
        f"it applies when {when}."
        for (patch, when), arms in idle.items()
        if not (experiment.mixes and patch in engages)
    ] + list(dict.fromkeys(n for server in experiment.servers.values() for n in server.plan.notes))


def sentences(experiment: AblationExperiment, trials: Sequence[Trial], boots: int) -> list[str]:
    if not boots:
        return ["Nothing is left to boot."]
    seconds, basis = _seconds_a_boot(experiment, trials)
    count = {"blame": "about "}.get(experiment.design, "at most " * experiment.stop_early)
    lines = estimate.sentences(experiment, f"{count}{boots}", boots * seconds, basis)
    if experiment.design != "blame" and len(experiment.servers) > 1:
        effect = smallest_effect(experiment)
        lines.append(
            f"If boots differ by {BOOT_NOISE:.0%}, a change of {effect:.1%} is found four times "
            "in five."
            if effect
            else "No change of speed can be decided with so few boots: add rounds."
        )
    return lines + cannot_engage(experiment)
