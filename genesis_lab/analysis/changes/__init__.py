"""What changed from one run to another of the same study."""

from typing import Any

from genesis_lab.analysis import any_run
from genesis_lab.analysis.any_run import AnyRun
from genesis_lab.analysis.changes import of_ablations, of_cliffs, of_tunings
from genesis_lab.analysis.changes.change import Change, Incomparable
from genesis_lab.inference.regression import MARGIN

_STUDIES: dict[str, Any] = {"ablation": of_ablations, "cliff": of_cliffs, "tuning": of_tunings}


def between(before: AnyRun, after: AnyRun, margin: float = MARGIN) -> list[Change]:
    study, other = map(any_run.study_of, (before, after))
    if study != other:
        raise Incomparable(f"the first run's study is {study}, and the second's is {other}.")
    with any_run.blamed_on(before.folder, after.folder):
        return list(_STUDIES[study].changes(before, after, margin))
