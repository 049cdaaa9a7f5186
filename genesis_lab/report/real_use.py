"""The probes of real use and the soak, in the report of any study."""

from typing import Any

from genesis_lab.report.blocks import Block, table
from genesis_lab.report.provenance import join_with_and
from genesis_lab.report.real_use_results import results
from genesis_lab.runs.servers.run import ServerRun


def section(run: ServerRun[Any]) -> Block:
    why = "None has run." if run.experiment.has_real_use else "The experiment asks for none."
    return table(results(run), why)


def sentences(run: ServerRun[Any]) -> list[str]:
    found = []
    for arm, own in results(run).groupby("arm", sort=False):
        kinds = own.groupby("result", sort=False)["probe"]
        parts = (f"{result.capitalize()}: {join_with_and(list(names))}." for result, names in kinds)
        found.append(f"Real use of {arm}. {' '.join(parts)}")
    return found
