"""What the recorded runs say about a candidate and its patches."""

import functools
from typing import Any

from genesis_lab import shipped
from genesis_lab.catalogue import evidence
from genesis_lab.catalogue.features import derive_features
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.recommend.candidates import Candidate
from genesis_lab.server.command import GIB
from genesis_lab.sizing import fit as sizing
from genesis_lab.sizing.fit import Fit
from genesis_lab.studies import registry
from genesis_lab.studies.cliff.experiment import CliffRun

# The recorded run has no parsers or vision tower, and drafts without weights.
_BESIDE_THE_POINT = (
    *("reasoning_parser", "tool_call_parser", "enable_auto_tool_choice", "language_model_only"),
    *("load_format", "speculative_config", "max_model_len"),
)
_WEIGHT_TOLERANCE = 1.01


@functools.cache
def recorded() -> CliffRun:
    run: CliffRun = registry.open_run(shipped.RECORDED_FULL_CONTEXT)
    return run


@functools.cache
def _recorded_fit() -> Fit:
    (spec,) = recorded().experiment.servers.values()
    return sizing.fit_on_gpu(spec)


def _likeness(fit: Fit) -> tuple[Any, ...]:
    deployment = fit.deployment
    engine = {k: v for k, v in deployment.spec.engine.items() if k not in _BESIDE_THE_POINT}
    shape: ModelShape = deployment.model
    sizes = shape.layer_kinds(), shape.linears(), shape.size("vocab_size"), deployment.full_context
    return engine, deployment.drafts, sizes


def has_recorded_settings(candidate: Candidate) -> bool:
    """For the same shape, on a card of the size that was emulated."""
    own, theirs = candidate.fit, _recorded_fit()
    return 0 <= own.card_bytes - theirs.card_bytes < GIB and _likeness(own) == _likeness(theirs)


def is_measured(candidate: Candidate) -> bool:
    """Heavier weights than the recorded ones make it a prediction again."""
    own, theirs = (sum(fit.counted_weights.values()) for fit in (candidate.fit, _recorded_fit()))
    return has_recorded_settings(candidate) and own <= theirs * _WEIGHT_TOLERANCE


def patches(candidate: Candidate) -> list[dict[str, Any]]:
    """Those of `recommended` that have work to do, on the oldest card that is supported."""
    deployment = candidate.fit.deployment
    features = derive_features(
        deployment.spec.engine, deployment.model, on_gpu=True, has_e4m3=False
    )
    return [
        {"id": p.id, "name": p.name, "purpose": p.purpose, "evidence": evidence.findings_for(p)}
        for p in deployment.spec.plan.patches
        if p.applies(features)
    ]
