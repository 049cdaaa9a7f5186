"""Compares the probes of real use, the score and the soak of two runs."""

from collections.abc import Iterator
from typing import Any

from genesis_lab.report import real_use_results
from genesis_lab.report.changes import NOT_MEASURED, UNDECIDED, Change, fault_verdict
from genesis_lab.runs.servers.real_use import FAILED, SKIPPED
from genesis_lab.runs.servers.run import ServerRun

_FAULTS = (FAILED, real_use_results.WRONG_ANSWER)


def _result_by_probe(run: ServerRun[Any], arm: str) -> dict[str, str]:
    results = real_use_results.results(run)
    return dict(results.loc[results["arm"] == arm, ["probe", "result"]].to_numpy())


def changes(
    before: ServerRun[Any], after: ServerRun[Any], old_arm: str, new_arm: str
) -> Iterator[Change]:
    """Yields a change for each probe, score and soak that the first run did not skip."""
    new_results = _result_by_probe(after, new_arm)
    for probe, old_result in _result_by_probe(before, old_arm).items():
        if old_result == SKIPPED:
            continue
        new_result = new_results.get(probe, NOT_MEASURED)
        verdict = fault_verdict(old_result in _FAULTS, new_result in _FAULTS)
        # One score per run has no interval, and nothing says which way is better.
        if new_result not in (real_use_results.PASSED, old_result, *_FAULTS):
            verdict = UNDECIDED
        yield Change(new_arm, f"real use, {probe}", old_result, new_result, verdict)
