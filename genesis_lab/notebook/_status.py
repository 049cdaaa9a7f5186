"""Whether a run has any result: the command's exit status, and a notebook's last word."""

from typing import Any

from genesis_lab.runs.folder import Run
from genesis_lab.studies.tuning import folder as tuning_folder


class NothingMeasured(RuntimeError):
    """Every boot or candidate failed. The message names a cause."""


def of_boots(run: Run[Any], study: Any) -> str | None:
    """Why nothing was measured, or None if something was."""
    if any(map(study.is_valid_result, run.trials)):
        return None
    causes = [trial.cause for trial in run.trials if trial.cause]
    return "No boot succeeded." + (f" The last one said: {causes[-1]}" if causes else "")


def of_candidates(run: tuning_folder.TuningRun) -> str | None:
    """Why nothing was measured, or None if something was."""
    causes = [candidate.cause for candidate in run.candidates.values()]
    if not all(causes):
        return None
    return "No candidate ran." + (f" The last one said: {causes[-1]}" if causes else "")


class Report:
    def __init__(self, why_empty: str | None) -> None:
        self._why_empty = why_empty

    def raise_if_nothing_measured(self) -> None:
        """Fails a batch in which every boot or candidate failed. A replay never raises."""
        if self._why_empty:
            raise NothingMeasured(self._why_empty)
