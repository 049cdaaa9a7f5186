"""Tells a server that can never boot from one that failed by chance or for lack of memory."""

import re
from collections.abc import Sequence

from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import crashes

# Ports, process ids, addresses and temporary files differ between two boots with one fault.
_INCIDENTAL = re.compile(r"\S*/tmp\S*|\w*\d\w*")


def unexplained(trials: Sequence[Trial], arm: str) -> list[str]:
    """Returns the causes of the arm's failed boots since its last success, other than memory."""
    causes: list[str] = []
    for trial in (trial for trial in trials if trial.arm == arm):
        if trial.outcome != "boot_failed":
            causes = []
        elif trial.cause and not crashes.is_out_of_memory(trial.cause):
            causes.append(trial.cause)
    return causes


def why_stopped(trials: Sequence[Trial], arm: str) -> str | None:
    causes = unexplained(trials, arm)[-2:]
    if len(causes) < 2 or len({_INCIDENTAL.sub("", cause) for cause in causes}) > 1:
        return None
    return f"The run stopped, because {arm} failed to boot twice for the same reason: {causes[-1]}"
