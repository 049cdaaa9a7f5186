"""One more boot of each arm, and of the uncompressed model, for the `perplexity` workloads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.registry import all_patches
from genesis_lab.catalogue.traffic import Traffic
from genesis_lab.errors import InputError
from genesis_lab.runs.checks import references
from genesis_lab.runs.checks.experiment import TimedExperiment
from genesis_lab.runs.checks.lossy import lossy_patches
from genesis_lab.runs.checks.trials import PERPLEXITY
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import options
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads.perplexity import Perplexity
from genesis_lab.workloads.prompts import PASSAGE_TOKENS, Workload
from genesis_lab.workloads.scoring import REFERENCE_ENGINE

# A step reads its own tokens uncompressed. In short steps nearly all are read from the cache.
STEP_TOKENS = 32


def why_unmeasured(experiment: TimedExperiment, arm: str) -> str | None:
    server = experiment.servers[arm]
    reasons = {
        "dummy weights": server.dummy_weights,
        "a server that was already running": server.url,
        "add a `perplexity` workload": not experiment.perplexity_workloads,
    }
    return next((why for why, holds in reasons.items() if holds), None)


def _passage_tokens(experiment: TimedExperiment, workload: Workload) -> int:
    """Returns a length that every arm takes, so that their blocks pair up."""
    servers = experiment.servers.values()
    limits = filter(None, (options.read_integer(s.engine, "max_model_len") for s in servers))
    return workload.prompt_tokens or min([PASSAGE_TOKENS, *(limit - 1 for limit in limits)])


def reference_name(experiment: TimedExperiment) -> str:
    """Returns the name of the uncompressed model's boot, which may be an arm's."""
    reference = references.uncompressed_server(experiment)
    for arm, server in experiment.servers.items():
        engine = options.merge(server.engine, {"speculative_config": None} | REFERENCE_ENGINE)
        if replace(server, engine=engine) == reference:
            return arm
    return references.UNCOMPRESSED


def _needs_long_steps(patch_id: str) -> bool:
    patch = all_patches().get(patch_id)
    if not isinstance(patch, Patch):
        return False
    short, long = (Traffic(PASSAGE_TOKENS, step) for step in (STEP_TOKENS, PASSAGE_TOKENS))
    try:
        return bool(patch.why_unreached(short)) and not patch.why_unreached(long)
    except InputError:
        return False


def _scoring_server(server: ServerSpec, lossy_ids: set[str]) -> ServerSpec:
    """Returns the server with steps in which the run's lossy patches act."""
    changes: dict[str, Any] = {"max_num_scheduled_tokens": STEP_TOKENS, "speculative_config": None}
    if any(map(_needs_long_steps, lossy_ids)):
        del changes["max_num_scheduled_tokens"]
    elif lossy_ids:
        # A lossy patch may act only in steps of the size that decoding has.
        drafts = int(server.speculation.get("num_speculative_tokens", 0))
        changes = {"max_num_scheduled_tokens": 1 + drafts}
    return replace(server, engine=options.merge(server.engine, changes | {"logprobs_mode": None}))


def jobs(experiment: TimedExperiment, trials: Sequence[Trial]) -> list[Job]:
    servers = {
        arm: server
        for arm, server in experiment.servers.items()
        if not why_unmeasured(experiment, arm)
    }
    if not servers:
        return []
    lengths = [(w, _passage_tokens(experiment, w)) for w in experiment.perplexity_workloads]
    if (name := reference_name(experiment)) not in servers:
        longest = max(length for _, length in lengths)
        servers[name] = references.with_max_model_len(
            references.uncompressed_server(experiment), longest + 1
        )
    lossy_ids = {
        id_ for arm in experiment.servers for id_ in lossy_patches(experiment, trials, arm)
    }
    done = {trial.arm for trial in PERPLEXITY.all_in(trials)}
    return [
        Job(PERPLEXITY.name, name, None, _scoring_server(server, lossy_ids), Perplexity(lengths))
        for name, server in servers.items()
        if name not in done
    ]
