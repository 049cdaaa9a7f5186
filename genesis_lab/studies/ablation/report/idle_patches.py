"""Words for the patches that were installed and never ran."""

from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.ablation import engagement, tables
from genesis_lab.studies.ablation.experiment import AblationRun


def _warning(run: AblationRun, idle: engagement.IdlePatch) -> str:
    workloads = join_with_and(list(idle.workloads))
    warning = f"{idle.patch_id} was installed but never engaged on {workloads}"
    if not idle.applicability.applies:
        applies_when = run.experiment.patch_info(idle.patch_id).applies_when
        reason = f" Here {idle.applicability.reason}." if idle.applicability.reason else ""
        return f"{warning}: it applies when {applies_when}.{reason}"
    return f"{warning}: {idle.why_unreached}." if idle.why_unreached else f"{warning}."


def arm_warnings(run: AblationRun, arm: str) -> list[str]:
    return [_warning(run, idle) for idle in engagement.worth_a_warning(run) if idle.arm == arm]


def arm_excused(run: AblationRun, arm: str) -> list[str]:
    """Returns one short sentence for all the patches that had nothing to do, if there are any."""
    count = len(engagement.excused(run).get(arm, ()))
    return [f"{count} of its patches had nothing to do here."] if count else []


def screen_warnings(run: AblationRun) -> list[str]:
    """Warns only of a patch that ran in none of its arms."""
    counts = tables.engagement(run).groupby("patch")["count"].sum()
    reasons = {idle.patch_id: idle.applicability.reason for idle in engagement.worth_a_warning(run)}
    return [
        f"{patch_id} was installed but never engaged" + (f": {reason}." if reason else ".")
        for patch_id, reason in sorted(reasons.items())
        if counts[patch_id] == 0
    ]


def applies_cell(run: AblationRun, arm: str, patch_id: str) -> str:
    """Returns what the workers said, for the table of receipts. Empty if they did not check."""
    verdict = engagement.applicability(run, arm, patch_id)
    if not verdict.from_workers:
        return ""
    return "yes" if verdict.applies else f"no: {verdict.reason}"
