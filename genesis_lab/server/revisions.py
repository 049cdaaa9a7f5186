"""Holds each model of a run at one commit, since a branch can move between two boots."""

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
Request = tuple[str, Any]


def _key(model: str, asked: Any) -> str:
    return f"{model}@{asked}" if asked else model


def _head_of(model: str, revision: str) -> str | None:
    """A branch's or a tag's commit. None if Hugging Face cannot say: the boot names the cause."""
    try:
        config = huggingface_hub.hf_hub_download(model, "config.json", revision=revision)
    except (OSError, ValueError, hub_errors.HfHubHTTPError, hub_errors.EntryNotFoundError):
        return None
    # A snapshot's folder is named after its commit.
    return Path(config).parent.name


def _shares_our_cache(spec: ServerSpec) -> bool:
    """Another cache may be offline, and lack the commit that we would find."""
    has_own_mounts = spec.container and spec.container.compose
    return not (has_own_mounts or any(name in spec.env for name in _CACHE_VARIABLES))


def _target(spec: ServerSpec) -> Request:
    return spec.model, spec.engine.get("revision")


def _drafter(spec: ServerSpec) -> Request | None:
    asked = spec.speculation.get("revision")
    if spec.drafter and spec.drafter != spec.model:
        return spec.drafter, asked
    if spec.drafter or "mtp" in (spec.features.speculative_method or ""):
        # vLLM reads an MTP layer from the target's repository, but not at the target's revision.
        return (spec.model, asked) if asked else _target(spec)
    return None


def look_up(spec: ServerSpec, known: Mapping[str, str]) -> dict[str, str]:
    """The commits that `known` lacks, of the server's model and its drafter.

    A key is the model's name, followed by @ and the revision if one was asked for.
    """
    found = {}
    for model, asked in filter(None, (_target(spec), _drafter(spec))):
        if spec.url or _key(model, asked) in known or not models.is_repository(model):
            continue
        revision = str(asked or models.PINNED.get(model, "main"))
        if _COMMIT.fullmatch(revision):
            found[_key(model, asked)] = revision
        elif _shares_our_cache(spec) and (commit := _head_of(model, revision)):
            found[_key(model, asked)] = commit
    return found


def commit_of(model: str, asked: Any, known: Mapping[str, str]) -> str | None:
    """The recorded commit of the model, at the revision that was asked for if any."""
    return known.get(_key(model, asked))


def options(spec: ServerSpec) -> dict[str, Any]:
    """The engine options that hold the server at its commits."""

    def held(model: str, asked: Any) -> dict[str, str]:
        commit = commit_of(model, asked, spec.commits) or asked or models.PINNED.get(model)
        return {"revision": str(commit)} if commit else {}

    engine: dict[str, Any] = held(*_target(spec))
    if (drafter := _drafter(spec)) and (revision := held(*drafter)):
        engine["speculative_config"] = revision
    return engine
