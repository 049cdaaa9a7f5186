"""Chooses the server that a cliff study recommends."""

from genesis_lab.errors import InputError
from genesis_lab.findings import Finding
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import best_per_arm, setting_results
from genesis_lab.studies.study import BestArm


def choose(run: CliffRun, arm_name: str | None) -> BestArm:
    """Returns the named arm, or else the one with the longest prompts, at its best setting."""
    candidates = best_per_arm(setting_results(run.experiment, run.trials))
    if arm_name:
        arm = run.experiment.arm_named(arm_name)
        candidates = [result for result in candidates if result.arm == arm]
        if not candidates:
            raise InputError(f"{arm} has no setting that serves.")
    if not candidates:
        raise InputError("no arm has a setting that serves.")
    # Of equals it takes the later arm, which in an imported experiment is the recommended one.
    best = max(reversed(candidates), key=lambda result: result.longest_prompt)
    tokens = best.longest_prompt
    note = f"The arm is {best.arm}, at the setting that takes prompts of {tokens:,} tokens."
    return BestArm(best.arm, best.safe_server, [Finding("note", note)])
