"""One more boot of each arm, and of the uncompressed model, for the `perplexity` workloads."""

from collections.abc import Sequence
from dataclasses import replace

from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import options
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.ablation import references
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.trials import PERPLEXITY
from genesis_lab.workloads.perplexity import Perplexity
from genesis_lab.workloads.prompts import PASSAGE_TOKENS, Workload
from genesis_lab.workloads.scoring import REFERENCE_ENGINE

# A step reads its own tokens uncompressed. In short steps nearly all are read from the cache.
STEP_TOKENS = 32


def why_unmeasured(experiment: AblationExperiment, arm: str) -> str | None:
    server = experiment.servers[arm]
    reasons = {
        "dummy weights": server.dummy_weights,
        "a server that was already running": server.url,
        "add a `perplexity` workload": not experiment.perplexity_workloads,
    }
    return next((why for why, holds in reasons.items() if holds), None)


def _passage_tokens(experiment: AblationExperiment, workload: Workload) -> int:
    """Returns a length that every arm takes, so that their blocks pair up."""
    servers = experiment.servers.values()
    limits = filter(None, (options.read_integer(s.engine, "max_model_len") for s in servers))
    return workload.prompt_tokens or min([PASSAGE_TOKENS, *(limit - 1 for limit in limits)])


def reference_name(experiment: AblationExperiment) -> str:
    """Returns the name of the uncompressed model's boot, which may be an arm's."""
    reference = references.uncompressed_server(experiment)
    for arm, server in experiment.servers.items():
        engine = options.merge(server.engine, {"speculative_config": None} | REFERENCE_ENGINE)
        if replace(server, engine=engine) == reference:
            return arm
    return references.UNCOMPRESSED


def _in_small_steps(experiment: AblationExperiment, server: ServerSpec) -> ServerSpec:
    changes = {"max_num_scheduled_tokens": STEP_TOKENS, "speculative_config": None}
    if any(map(experiment.lossy_patches, experiment.servers)):
        # A lossy patch may act only in steps of the size that decoding has.
        drafts = int(server.speculation.get("num_speculative_tokens", 0))
        changes = {"max_num_scheduled_tokens": 1 + drafts}
    return replace(server, engine=options.merge(server.engine, changes | {"logprobs_mode": None}))


def jobs(experiment: AblationExperiment, trials: Sequence[Trial]) -> list[Job]:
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
    done = {trial.arm for trial in PERPLEXITY.all_in(trials)}
    return [
        Job(PERPLEXITY.name, name, None, _in_small_steps(experiment, server), Perplexity(lengths))
        for name, server in servers.items()
        if name not in done
    ]
