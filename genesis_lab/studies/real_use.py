"""One more boot of each arm, for the probes of real use and the soak. Any study can ask for it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from genesis_lab.privacy import scrubber
from genesis_lab.runs.arms import Setup
from genesis_lab.runs.executor import Job
from genesis_lab.runs.folder import Trial
from genesis_lab.server.client import ServerError
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads import soak
from genesis_lab.workloads.real_use import PROBES, Inapplicable

KIND = "real use"
ANSWERED, SKIPPED, FAILED = "answered", "skipped", "failed"


@dataclass(frozen=True)
class RealUse:
    probes: Sequence[str]
    soak_minutes: float | None

    def __call__(self, server: LocalServer) -> dict[str, Any]:
        context = server.client.max_model_len()
        result: dict[str, Any] = {"probes": [_probe(n, server, context) for n in self.probes]}
        if self.soak_minutes:
            cycles, cause = list[soak.Cycle](), None
            try:
                soak.run(server.client, server.peak_memory.now, self.soak_minutes, cycles)
            except ServerError as error:
                cause = _explained(server, error)
            result["soak"] = {"cycles": list(map(asdict, cycles)), "cause": cause}
        return result | {"asked": server.spec.engine}


def _explained(server: LocalServer, error: ServerError) -> str:
    return scrubber(os.environ)(server.explain(error))


def _probe(name: str, server: LocalServer, context: int) -> dict[str, Any]:
    if server.process.exit_status is not None:
        return {"name": name, "outcome": SKIPPED, "cause": "the server had died"}
    try:
        return {"name": name, "outcome": ANSWERED, **asdict(PROBES[name](server.client, context))}
    except Inapplicable as why:
        return {"name": name, "outcome": SKIPPED, "cause": str(why)}
    except ServerError as error:
        return {"name": name, "outcome": FAILED, "cause": _explained(server, error)}


def jobs(setup: Setup, servers: Mapping[str, ServerSpec], trials: Sequence[Trial]) -> list[Job]:
    if not (setup.probes or setup.soak_minutes):
        return []
    own = [trial for trial in trials if trial.kind == KIND]
    # A cliff's best setting can change when it is resumed, and then needs a trial of its own.
    done = {
        t.arm
        for t in own
        if not t.ok or t.arm not in servers or t.result["asked"] == servers[t.arm].engine
    }
    task = RealUse(setup.probes, setup.soak_minutes)
    return [
        Job(KIND, arm, None, server, task) for arm, server in servers.items() if arm not in done
    ]
