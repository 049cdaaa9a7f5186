"""Words for the patches that were installed and never ran."""

from genesis_lab.catalogue.registry import find_installable_patch
from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.ablation import engagement, tables
from genesis_lab.studies.ablation.experiment import AblationRun


def _sentence(idle: engagement.IdlePatch) -> str:
    workloads = join_with_and(list(idle.workloads))
    said = f"{idle.patch_id} was installed but never engaged on {workloads}"
    if not idle.applicability.applies:
        found = f" Here {idle.applicability.reason}." if idle.applicability.reason else ""
        return (
            f"{said}: it applies when {find_installable_patch(idle.patch_id).applies_when}.{found}"
        )
    return f"{said}: {idle.why_unreached}." if idle.why_unreached else f"{said}."


def of_an_arm(run: AblationRun, arm: str) -> list[str]:
    return [_sentence(idle) for idle in engagement.worth_a_warning(run) if idle.arm == arm]


def of_a_screen(run: AblationRun) -> list[str]:
    """Only for a patch that ran in none of its arms."""
    counts = tables.engagement(run).groupby("patch")["count"].sum()
    reasons = {idle.patch_id: idle.applicability.reason for idle in engagement.worth_a_warning(run)}
    return [
        f"{patch_id} was installed but never engaged" + (f": {reason}." if reason else ".")
        for patch_id, reason in sorted(reasons.items())
        if counts[patch_id] == 0
    ]


def applies_cell(run: AblationRun, arm: str, patch_id: str) -> str:
    """For the table of receipts: what the workers said, if they checked."""
    found = engagement.applicability(run, arm, patch_id)
    if not found.from_workers:
        return ""
    return "yes" if found.applies else f"no: {found.reason}"
