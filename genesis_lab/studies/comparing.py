"""What changed from one run to another of the same study."""

from collections.abc import Sequence
from typing import Any

from genesis_lab.report.changes import SAME, UNDECIDED, Change, Incomparable
from genesis_lab.report.provenance import caveats_as_sentence, join_with_and
from genesis_lab.runs.folder import differences, reporting_damage
from genesis_lab.runs.run import Run
from genesis_lab.stats.regression import MARGIN
from genesis_lab.studies import registry

MAX_LISTED_DIFFERENCES = 8


def compare_runs(before: Run[Any], after: Run[Any], margin: float = MARGIN) -> list[Change]:
    """Returns the changes. Raises Incomparable if the runs measured nothing in common."""
    study = registry.study_of(before)
    after_study = registry.study_of(after)
    if study is not after_study:
        raise Incomparable(
            f"the first run's study is {study.name}, and the second's is {after_study.name}."
        )
    if study.compare is None:
        raise Incomparable(f"runs of the study {study.name} cannot be compared.")
    with reporting_damage(before.folder, after.folder):
        return list(study.compare(before, after, margin))


def _conditions(run: Run[Any]) -> dict[str, Any]:
    hardware = registry.study_of(run).hardware(run)
    return {"hardware": hardware, **run.rig["libraries"], **run.experiment.comparable_keys()}


def comparison_notes(before: Run[Any], after: Run[Any], changes: Sequence[Change]) -> list[str]:
    """Returns sentences on what else could explain a change, or hide one."""
    study = registry.study_of(before)
    with reporting_damage(before.folder, after.folder):
        differing = differences(_conditions(before), _conditions(after))
        caveats = caveats_as_sentence([*study.caveats(before), *study.caveats(after)])
    # Another card explains more than anything else can.
    differing.sort(key=lambda difference: not difference.startswith("hardware"))
    listed = differing[:MAX_LISTED_DIFFERENCES]
    lines = [f"The runs differ: {difference:.200}." for difference in listed]
    if len(differing) > len(listed):
        lines.append(f"They differ in {len(differing) - len(listed)} more settings.")
    still_wrong = [
        change.subject
        for change in changes
        if change.verdict == SAME and change.after.startswith("WRONG")
    ]
    if still_wrong:
        lines.append(f"Output is wrong in both runs with {join_with_and(still_wrong)}.")
    if any(change.ratio and change.verdict == UNDECIDED for change in changes):
        lines.append("An undecided speed may hide a regression. More rounds narrow its interval.")
    if caveats:
        lines.append(caveats)
    return lines
