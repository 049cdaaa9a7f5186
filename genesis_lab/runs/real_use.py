"""One more boot of each arm, for probes of real use, the user's score and the soak."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from genesis_lab.privacy import scrubber
from genesis_lab.runs.arms import ServerExperiment
from genesis_lab.runs.boots import Job
from genesis_lab.runs.folder import Trial
from genesis_lab.server.client import ServerError
from genesis_lab.server.launch import Server
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads import soak, user_score
from genesis_lab.workloads.real_use import PROBES, Inapplicable

KIND = "real use"
ANSWERED, SKIPPED, FAILED = "answered", "skipped", "failed"


@dataclass(frozen=True)
class RealUseTask:
    setup: ServerExperiment

    def __call__(self, server: Server) -> dict[str, Any]:
        setup, context = self.setup, server.client.max_model_len()
        result: dict[str, Any] = {"probes": [_probe(n, server, context) for n in setup.probes]}
        if setup.score_command:
            where = server.url, server.spec.model, setup.timeout_seconds
            try:
                result["score"] = {"value": user_score.score(setup.score_command, *where)}
            except ServerError as error:
                result["score"] = {"cause": _explained(server, error)}
        if setup.soak_minutes:
            cycles, cause = list[soak.Cycle](), None
            try:
                soak.run(server.client, server.peak_memory.now, setup.soak_minutes, cycles)
            except ServerError as error:
                cause = _explained(server, error)
            result["soak"] = {"cycles": list(map(asdict, cycles)), "cause": cause}
        return result | {"asked": server.spec.engine}


def _explained(server: Server, error: ServerError) -> str:
    return scrubber(os.environ)(server.explain(error))


def _probe(name: str, server: Server, context: int) -> dict[str, Any]:
    if server.is_dead:
        return {"name": name, "outcome": SKIPPED, "cause": "the server had died"}
    try:
        return {"name": name, "outcome": ANSWERED, **asdict(PROBES[name](server.client, context))}
    except Inapplicable as why:
        return {"name": name, "outcome": SKIPPED, "cause": str(why)}
    except ServerError as error:
        return {"name": name, "outcome": FAILED, "cause": _explained(server, error)}


def jobs(
    setup: ServerExperiment, servers: Mapping[str, ServerSpec], trials: Sequence[Trial]
) -> list[Job]:
    if not setup.has_real_use:
        return []
    own = [trial for trial in trials if trial.kind == KIND]
    # A cliff's best setting can change when it is resumed, and then needs a trial of its own.
    done = {
        t.arm
        for t in own
        if not t.ok or t.arm not in servers or t.result["asked"] == servers[t.arm].engine
    }
    task = RealUseTask(setup)
    return [
        Job(KIND, arm, None, server, task) for arm, server in servers.items() if arm not in done
    ]
