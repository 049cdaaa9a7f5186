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


def _key(model: str, asked: Any) -> str:
    return f"{model}@{asked}" if asked else model


def _commit(model: str, asked: Any) -> str | None:
    """None if Hugging Face cannot say. The boot then names the cause."""
    revision = str(asked or models.PINNED.get(model, "main"))
    if _COMMIT.fullmatch(revision):
        return revision
    try:
        config = huggingface_hub.hf_hub_download(model, "config.json", revision=revision)
    except (OSError, ValueError, hub_errors.HfHubHTTPError, hub_errors.EntryNotFoundError):
        return None
    # A snapshot's folder is named after its commit.
    return Path(config).parent.name


def _shares_our_cache(spec: ServerSpec) -> bool:
    """Another cache may be offline, and lack the commit that we would find."""
    has_own_mounts = spec.container and spec.container.compose
    return not (spec.url or has_own_mounts or any(name.startswith("HF_") for name in spec.env))


def look_up(spec: ServerSpec, known: Mapping[str, str]) -> dict[str, str]:
    """The commits that `known` lacks, of the server's model and its drafter.

    A key is the model's name, followed by @ and the revision if one was asked for.
    """
    served = [(spec.model, spec.engine.get("revision"))]
    if spec.drafter:
        served.append((spec.drafter, spec.speculation.get("revision")))
    found = {}
    for model, asked in served:
        is_new = _key(model, asked) not in known and models.is_repository(model)
        if is_new and _shares_our_cache(spec) and (commit := _commit(model, asked)):
            found[_key(model, asked)] = commit
    return found


def options(spec: ServerSpec) -> dict[str, Any]:
    """The engine options that hold the server at its commits."""

    def held(model: str, own: Mapping[str, Any]) -> dict[str, str]:
        asked = own.get("revision")
        commit = spec.commits.get(_key(model, asked)) or asked or models.PINNED.get(model)
        return {"revision": commit} if commit else {}

    drafter = held(spec.drafter, spec.speculation) if spec.drafter else {}
    return held(spec.model, spec.engine) | ({"speculative_config": drafter} if drafter else {})
