"""The probes of real use and the soak, in the report of any study."""

from typing import Any

from genesis_lab.report.blocks import Block, table
from genesis_lab.report.provenance import join_with_and
from genesis_lab.report.real_use_results import results
from genesis_lab.runs.servers.run import ServerRun


def section(run: ServerRun[Any]) -> Block:
    """Returns the table of results, or says why there is none."""
    if_empty = "None has run." if run.experiment.has_real_use else "The experiment asks for none."
    return table(results(run), if_empty)


def sentences(run: ServerRun[Any]) -> list[str]:
    """Returns a line per arm, which lists its probes by their result."""
    lines = []
    for arm, arm_results in results(run).groupby("arm", sort=False):
        parts = [
            f"{result.capitalize()}: {join_with_and(list(probes))}."
            for result, probes in arm_results.groupby("result", sort=False)["probe"]
        ]
        lines.append(f"Real use of {arm}. {' '.join(parts)}")
    return lines
