"""What the recorded runs say about a candidate and its patches."""

import functools
from typing import Any

from genesis_lab import shipped
from genesis_lab.catalogue import evidence
from genesis_lab.catalogue.features import derive_features
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.recommend import caches, records
from genesis_lab.recommend.candidates import Candidate
from genesis_lab.server import synthetic
from genesis_lab.server.command import GIB
from genesis_lab.sizing import context_drafts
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
# These step aside before SM 8.0.
_PATCHES_FROM_AMPERE = ("GL4", "GL5", "GL6")


@functools.cache
def recorded() -> CliffRun:
    run: CliffRun = registry.open_run(shipped.RECORDED_FULL_CONTEXT)
    return run


@functools.cache
def _recorded_fit() -> Fit:
    (spec,) = recorded().experiment.servers.values()
    return sizing.fit_on_gpu(spec)


def _sizes(shape: ModelShape) -> tuple[Any, ...]:
    return shape.layer_kinds(), shape.linears(), shape.size("vocab_size")


def _likeness(fit: Fit) -> tuple[Any, ...]:
    deployment = fit.deployment
    engine = {k: v for k, v in deployment.spec.engine.items() if k not in _BESIDE_THE_POINT}
    drafting = deployment.spec.features.speculative_method, deployment.drafts
    sizes = _sizes(deployment.model), deployment.full_context
    return engine, drafting, sizes, deployment.has_vision


def has_recorded_settings(candidate: Candidate) -> bool:
    """For the same shape, on a card of the size that was emulated."""
    own, theirs = candidate.fit, _recorded_fit()
    return 0 <= own.card_bytes - theirs.card_bytes < GIB and _likeness(own) == _likeness(theirs)


def is_measured(candidate: Candidate) -> bool:
    """Heavier weights than the recorded ones make it a prediction again."""
    own, theirs = (sum(fit.counted_weights.values()) for fit in (candidate.fit, _recorded_fit()))
    return has_recorded_settings(candidate) and own <= theirs * _WEIGHT_TOLERANCE


def has_shape_of(candidate: Candidate, synthetic_model: str) -> bool:
    return _sizes(candidate.request.shape) == _sizes(ModelShape(synthetic.MODELS[synthetic_model]))


def nearest_speed(candidate: Candidate) -> records.DecodeSpeed | None:
    """Returns the speed of this shape, cache and drafter, at the context nearest the purpose's."""
    speeds = (
        speed
        for speed in records.decode_speeds()
        if speed.cache == candidate.fit.deployment.cache_type
        and speed.drafter == candidate.drafter
        and has_shape_of(candidate, speed.model)
    )
    tokens = candidate.request.tokens
    return min(speeds, key=lambda speed: abs(speed.context - tokens), default=None)


def _patches_stepping_aside(candidate: Candidate) -> set[str]:
    """Returns those that decide at boot, from more than an engine's features."""
    deployment = candidate.fit.deployment
    patch_ids: set[str] = set()
    if candidate.request.cards.card.is_before_ampere:
        patch_ids.update(_PATCHES_FROM_AMPERE)
    if not caches.has_fast_attention(candidate.request):
        patch_ids.add("GL3")
    if context_drafts.longest_block(deployment) == deployment.drafts:
        patch_ids.add("GL8")
    return patch_ids


def patches(candidate: Candidate) -> list[dict[str, Any]]:
    """Those of `recommended` that have work to do, with these settings on this card."""
    deployment = candidate.fit.deployment
    has_e4m3 = candidate.request.cards.card.has_e4m3
    features = derive_features(
        deployment.spec.engine, deployment.model, on_gpu=True, has_e4m3=has_e4m3
    )
    stepping_aside = _patches_stepping_aside(candidate)
    return [
        {"id": p.id, "name": p.name, "purpose": p.purpose, "evidence": evidence.findings_for(p)}
        for p in deployment.spec.plan.patches
        if p.applies(features) and p.id not in stepping_aside
    ]
