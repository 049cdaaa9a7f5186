"""What changed from one run to another of the same study."""

from typing import Any

from genesis_lab.report.changes import Change, Incomparable
from genesis_lab.stats.regression import MARGIN
from genesis_lab.studies import any_run
from genesis_lab.studies.ablation import compare
from genesis_lab.studies.any_run import AnyRun
from genesis_lab.studies.cliff import compare as of_cliffs
from genesis_lab.studies.tuning import compare as of_tunings

_STUDIES: dict[str, Any] = {"ablation": compare, "cliff": of_cliffs, "tuning": of_tunings}


def between(before: AnyRun, after: AnyRun, margin: float = MARGIN) -> list[Change]:
    study, other = map(any_run.study_of, (before, after))
    if study != other:
        raise Incomparable(f"the first run's study is {study}, and the second's is {other}.")
    with any_run.blamed_on(before.folder, after.folder):
        return list(_STUDIES[study].changes(before, after, margin))
