"""What a config must do for this user, with what they left unsaid taken from their own."""

from dataclasses import dataclass
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.server import models, options
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.studies.optimize.experiment import OptimizeExperiment
from genesis_lab.workloads.purposes import find_purpose


@dataclass(frozen=True)
class Needs:
    context: int
    requests_at_once: int
    images: bool

    def __str__(self) -> str:
        requests = (
            "1 request" if self.requests_at_once == 1 else f"{self.requests_at_once} requests"
        )
        images = "images" if self.images else "no images"
        return f"{self.context:,} tokens of context, {requests} at once, and {images}"


def own_deployment(experiment: OptimizeExperiment) -> Deployment:
    """Returns the user's server with its model's config, which may be of a kind unknown here."""
    return Deployment(experiment.yours, models.config(experiment.model))


def resolve(experiment: OptimizeExperiment) -> Needs:
    own = own_deployment(experiment)
    purpose = find_purpose(experiment.purpose)
    limit = int(own.model.setting("max_position_embeddings", 0))
    own_length = options.read_integer(own.spec.engine, "max_model_len")
    context = experiment.context or own_length or min(purpose.max_model_len or limit, limit)
    if not context:
        raise InputError("the model's config gives no length, so state the `context` you need.")
    # A config that is longer already has stretched its model in some way.
    if limit and context > max(limit, own_length or 0):
        raise InputError(f"the context is {context:,} tokens, and the model's limit is {limit:,}.")
    if experiment.images and not isinstance(own.config.get("vision_config"), dict):
        raise InputError(f"images are needed, and {experiment.model} has no vision tower.")
    return Needs(
        context,
        experiment.requests_at_once or own.int_option("max_num_seqs", purpose.max_num_seqs),
        own.has_vision if experiment.images is None else experiment.images,
    )


def missing_options(needs: Needs, own: Deployment) -> dict[str, Any]:
    """Returns the fewest changes to the user's options that let a server meet the needs."""
    engine = own.spec.engine
    changes: dict[str, Any] = {}
    # With `auto`, vLLM may settle for less.
    if "max_model_len" in engine and own.int_option("max_model_len", 0) < needs.context:
        changes["max_model_len"] = needs.context
    if own.max_num_seqs < needs.requests_at_once:
        changes["max_num_seqs"] = needs.requests_at_once
    if needs.images and not own.has_vision:
        changes |= dict.fromkeys(engine.keys() & {"language_model_only", "limit_mm_per_prompt"})
    return changes
