"""Pins each model of a run to one commit, since a branch can move between two boots."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from genesis_lab.server import models
from genesis_lab.server.spec import ServerSpec

_COMMIT = re.compile(r"[0-9a-f]{40}")
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT")
# A model, and the revision that was asked for, if any.
ModelRevision = tuple[str, str | None]


def _commit_key(model: str, revision: str | None) -> str:
    return f"{model}@{revision}" if revision else model


def _resolve_revision(model: str, revision: str) -> str | None:
    """Returns the commit of a branch or tag.

    Returns None if Hugging Face cannot say. The boot then fails and names the cause.
    """
    try:
        config = huggingface_hub.hf_hub_download(model, "config.json", revision=revision)
    except (OSError, ValueError, hub_errors.HfHubHTTPError, hub_errors.EntryNotFoundError):
        return None
    # A snapshot's folder is named after its commit.
    return Path(config).parent.name


def _shares_our_cache(spec: ServerSpec) -> bool:
    """Returns whether the server reads our Hugging Face cache.

    Another cache may be offline, and lack the commit that we would find.
    """
    uses_compose_file = spec.container and spec.container.compose
    return not (uses_compose_file or any(name in spec.env for name in _CACHE_VARIABLES))


def _target_revision(spec: ServerSpec) -> ModelRevision:
    return spec.model, spec.engine.get("revision")


def _drafter_revision(spec: ServerSpec) -> ModelRevision | None:
    revision = spec.speculation.get("revision")
    if spec.drafter and spec.drafter != spec.model:
        return spec.drafter, revision
    if spec.drafter or "mtp" in (spec.features.speculative_method or ""):
        # vLLM reads an MTP layer from the target's repository, but not at the target's revision.
        return (spec.model, revision) if revision else _target_revision(spec)
    return None


def resolve_commits(spec: ServerSpec, known_commits: Mapping[str, str]) -> dict[str, str]:
    """Returns the commits of the server's model and drafter that `known_commits` lacks.

    A key is the model's name, followed by @ and the revision if one was requested.
    """
    new_commits = {}
    for model, requested in filter(None, (_target_revision(spec), _drafter_revision(spec))):
        if (
            spec.url
            or _commit_key(model, requested) in known_commits
            or not models.is_repository(model)
        ):
            continue
        revision = str(requested or models.PINNED.get(model, "main"))
        if _COMMIT.fullmatch(revision):
            new_commits[_commit_key(model, requested)] = revision
        elif _shares_our_cache(spec) and (commit := _resolve_revision(model, revision)):
            new_commits[_commit_key(model, requested)] = commit
    return new_commits


def recorded_commit(model: str, revision: str | None, commits: Mapping[str, str]) -> str | None:
    """Returns the recorded commit of the model, at the requested revision if there is one."""
    return commits.get(_commit_key(model, revision))


def _revision_option(spec: ServerSpec, model: str, revision: str | None) -> dict[str, str]:
    commit = recorded_commit(model, revision, spec.commits) or revision or models.PINNED.get(model)
    return {"revision": str(commit)} if commit else {}


def options(spec: ServerSpec) -> dict[str, Any]:
    """Returns the engine options that pin the model and its drafter to their commits."""
    engine: dict[str, Any] = _revision_option(spec, *_target_revision(spec))
    drafter = _drafter_revision(spec)
    drafter_option = _revision_option(spec, *drafter) if drafter else {}
    if drafter_option:
        engine["speculative_config"] = drafter_option
    return engine
