"""`genesis-lab verify`."""

import json
import os
import sys
from typing import Annotated

import typer

from genesis_lab.cli import terminal
from genesis_lab.cli.arguments import AsJson
from genesis_lab.errors import InputError
from genesis_lab.report.literal import single_line


def run_checks(
    url: str, model: str | None, probes: str | None, timeout: float, as_json: bool
) -> int:
    """Prints the checks, and returns the exit status: 1 if any failed."""
    from genesis_lab.diagnose import verify as verification
    from genesis_lab.report.real_use_results import WRONG_ANSWER
    from genesis_lab.workloads.real_use import PROBES

    selected = verification.parse_probes(probes)
    checks = []
    try:
        for check in verification.run_checks(url, os.environ, model, selected, timeout):
            checks.append(check)
            if not as_json:
                terminal.say(check.detail, f"{check.name:<13}{check.result:<14}")
                sys.stdout.flush()
    except InputError as error:
        # It may quote whatever answered.
        raise InputError(single_line(str(error))) from None
    failed = [check.name for check in checks if check.result in verification.FAILING_RESULTS]
    if as_json:
        results = [check._asdict() for check in checks]
        print(json.dumps({"passed": not failed, "checks": results}, indent=1))
        return int(bool(failed))
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nNo check failed.")
    if any(check.result == WRONG_ANSWER for check in checks):
        print("A small model can give a wrong answer on a healthy server.")
    if probes is None:
        not_run = ", ".join(name for name in PROBES if name not in selected)
        terminal.say(
            f"Not run: {not_run}. --probes all adds them, and may kill a server short of memory."
        )
    return int(bool(failed))


def verify(
    url: Annotated[str, typer.Argument(help="As in http://127.0.0.1:8000.")],
    model: Annotated[str | None, typer.Option(help="The model that it must serve.")] = None,
    probes: Annotated[
        str | None, typer.Option(help="As in all, none or chat,needles. By default the short ones.")
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=10**6, help="Seconds to wait for the next bytes.")
    ] = 600,
    as_json: AsJson = False,
) -> None:
    """Check a running server, and exit 1 if a check fails. Its key is read from VLLM_API_KEY."""
    raise typer.Exit(run_checks(url, model, probes, timeout, as_json))
