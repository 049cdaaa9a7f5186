"""Which lossy patches can have changed an arm's output, and by how much they may."""

from collections.abc import Sequence

from genesis_lab.catalogue.presets import FAST
from genesis_lab.catalogue.registry import builtin_patches
from genesis_lab.runs.checks.experiment import TimedExperiment
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.stats.distance import FAST_PRESET_NATS, LOSSY_PATCH_NATS


def lossy_patches(experiment: TimedExperiment, trials: Sequence[Trial], arm: str) -> list[str]:
    """Leaves out those of a preset that the arm's servers lacked, or found not to apply.

    So `fast` is held to the checks of an exact arm wherever it is one.
    """
    boots = (trial for trial in TIMING.ok_in(trials) if trial.arm == arm)
    receipts = [receipt for boot in boots for receipt in boot.result["receipts"]]
    named = {*experiment.servers[arm].plan.named, *experiment.missing_patches(arm)}

    def may_act(patch_id: str) -> bool:
        if patch_id in named or not receipts:
            return True
        checks = (receipt.get("checks", {}).get(patch_id) for receipt in receipts)
        answers = {check["applies"] for check in checks if check}
        was_installed = any(patch_id in receipt["engaged"] for receipt in receipts)
        return was_installed and answers != {False}

    return list(filter(may_act, experiment.lossy_patches(arm)))


def allowed_nats(patch_ids: Sequence[str]) -> float:
    """Returns the distance per token that the output check grants these lossy patches together."""
    if not patch_ids:
        return 0.0
    # Another package's patch may join `fast` without a measured cost.
    measured = {patch.id for patch in builtin_patches() if FAST in patch.presets}
    return FAST_PRESET_NATS if measured.issuperset(patch_ids) else LOSSY_PATCH_NATS
