"""The probes and the soak of two runs."""

from collections.abc import Iterator
from typing import Any

from genesis_lab.report import real_use_results
from genesis_lab.report.changes import NOT_MEASURED, UNDECIDED, Change, fault_verdict
from genesis_lab.runs.servers.real_use import FAILED, SKIPPED
from genesis_lab.runs.servers.run import ServerRun

_FAULTS = (FAILED, real_use_results.WRONG_ANSWER)


def changes(
    before: ServerRun[Any], after: ServerRun[Any], old_arm: str, arm: str
) -> Iterator[Change]:
    now = real_use_results.results(after).set_index(["arm", "probe"])["result"].to_dict()
    earlier = real_use_results.results(before)
    for row in earlier[(earlier["arm"] == old_arm) & (earlier["result"] != SKIPPED)].itertuples():
        result = now.get((arm, row.probe), NOT_MEASURED)
        verdict = fault_verdict(row.result in _FAULTS, result in _FAULTS)
        # One score a run has no interval, and nothing says which way is better.
        if result not in (real_use_results.PASSED, row.result, *_FAULTS):
            verdict = UNDECIDED
        yield Change(arm, f"real use, {row.probe}", row.result, result, verdict)
