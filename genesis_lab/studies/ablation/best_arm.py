"""The arm of an ablation to take away, and how far the run vouches for it."""

import numpy as np

from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, join_truncated
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.study import BestArm


def _fastest_arm(run: AblationRun, usable: list[str]) -> tuple[str, str]:
    """Returns the fastest arm that is slower on no workload, and a sentence that says why."""
    baseline = run.experiment.baseline_arm
    verdicts = decisions.verdicts(run)
    if not usable:
        raise InputError("no arm has booted and given right output.")
    if baseline not in usable:
        if len(usable) > 1:
            raise InputError(
                f"the baseline {baseline!r} failed, so no arm has a verdict. "
                f"Give --arm: {join_truncated(usable)}."
            )
        return usable[0], "It is the only arm that booted and did not fail the output check."
    gains = {
        str(arm): float(np.exp(np.log(rows["ratio"]).mean()))
        for arm, rows in verdicts.groupby("arm", sort=False)
        if "faster" in set(rows["verdict"]) and "slower" not in set(rows["verdict"])
    }
    if not gains:
        return baseline, "It is the baseline, and no arm was shown to be faster."
    arm = max(gains, key=gains.__getitem__)
    return arm, f"It decodes {gains[arm]:.2f} times as fast as {baseline}, over all workloads."


def choose(run: AblationRun, named: str | None) -> BestArm:
    checks = decisions.outputs(run)
    usable = list(checks.index[(checks["boots"] > 0) & (checks["output"] != decisions.FAILED)])
    arm, why = (run.experiment.arm_named(named), "") if named else _fastest_arm(run, usable)
    findings = [Finding("note", f"The arm is {arm}. {why}".strip())]
    if checks.loc[arm, "output"] == decisions.FAILED:
        findings.append(Finding("error", f"{arm} gave wrong output in this run."))
    elif checks.loc[arm, "output"] == decisions.UNCHECKED:
        message = f"The output of {arm} was not checked: {checks.loc[arm, 'why']}."
        findings.append(Finding("warning", message))
    request = run.experiment.all_arms[arm].request
    if fields := [name for name, value in request.items() if value is not None]:
        message = f"{arm} sets {join_truncated(fields)} in its requests, and not in its server."
        findings.append(Finding("warning", message, "Send the same from your client."))
    return BestArm(arm, run.experiment.servers[arm], findings)
