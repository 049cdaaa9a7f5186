"""`genesis-lab verify`."""

import json
import os
import sys

from genesis_lab.cli import terminal
from genesis_lab.diagnose import verify as verification
from genesis_lab.errors import InputError
from genesis_lab.report.literal import single_line
from genesis_lab.report.real_use_results import WRONG_ANSWER
from genesis_lab.workloads.real_use import PROBES


def verify(url: str, model: str | None, probes: str | None, timeout: float, as_json: bool) -> int:
    chosen, done = verification.chosen_probes(probes), []
    try:
        for check in verification.checks(url, os.environ, model, chosen, timeout):
            done.append(check)
            if not as_json:
                terminal.say(check.detail, f"{check.name:<13}{check.result:<14}")
                sys.stdout.flush()
    except InputError as error:
        # It may quote whatever answered.
        raise InputError(single_line(str(error))) from None
    faults = [check.name for check in done if check.result in verification.FAULTS]
    if as_json:
        print(json.dumps({"passed": not faults, "checks": [c._asdict() for c in done]}, indent=1))
        return int(bool(faults))
    print(f"\nFailed: {', '.join(faults)}." if faults else "\nNo check failed.")
    if any(check.result == WRONG_ANSWER for check in done):
        print("A small model can give a wrong answer on a sound server.")
    if probes is None:
        left = ", ".join(name for name in PROBES if name not in chosen)
        terminal.say(
            f"Not run: {left}. --probes all adds them, and may kill a server short of memory."
        )
    return int(bool(faults))
