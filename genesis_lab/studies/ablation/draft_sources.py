"""Where accepted drafts came from: the request's own context, or a drafter."""

from genesis_lab.catalogue.declaration import LOOKUP_METHODS
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads.results import TimedWorkload

CONTEXT_PATCH = "GL8"
COPIED_COUNTER = "GL8 accepted"


def accepted_from_context(server: ServerSpec | None, workload: TimedWorkload) -> int | None:
    """Returns how many accepted drafts were copied. None if that is unknown, or without drafts."""
    if not workload["drafts"]:
        return None
    if CONTEXT_PATCH in workload["engaged"] and "counters" not in workload:
        return None
    if copied := workload.get("counters", {}).get(COPIED_COUNTER):
        # Receipts and /metrics are read a moment apart.
        return min(copied, workload["accepted"])
    # A running server, or a Compose service, may speculate in a way that the experiment omits.
    if server is None or not server.speculation:
        return None
    method = server.speculation.get("method") or server.speculation.get("model")
    return workload["accepted"] if method in LOOKUP_METHODS else 0
