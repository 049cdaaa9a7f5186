"""Merges a service into the one that it extends, by Compose's rules."""

import os
from collections.abc import Callable
from typing import Any

from genesis_lab.deployments.launches.interpolation import Variables, escape_dollars
from genesis_lab.errors import InputError
from genesis_lab.yaml_file import Tagged

Service = dict[str, Any]
# These may each be a list of NAME=value or a mapping.
_KEYS_MERGED_BY_NAME = ("environment", "labels", "sysctls", "annotations")
_KEYS_REPLACED_WHOLE = ("command", "entrypoint", "test")


def as_list(value: Any) -> list[Any]:
    """Returns the entries of a key that may hold a list, a single entry or nothing."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def as_variables(value: Any) -> dict[str, Any]:
    """Returns a mapping or a list of NAME=value as a dict.

    A bare name maps to None: it takes its value from the shell.
    """
    if isinstance(value, dict):
        return dict(value)
    if not all(isinstance(entry, str) for entry in as_list(value)):
        raise InputError("a list of variables holds something other than NAME=value.")
    entries = (entry.partition("=") for entry in as_list(value))
    return {name: text if equals else None for name, equals, text in entries}


def _strip_tags(value: Any) -> Any:
    if isinstance(value, Tagged):
        return _strip_tags(value.value)
    if isinstance(value, dict):
        return merge({}, value, str)
    return list(map(_strip_tags, value)) if isinstance(value, list) else value


def merge(base: Service, override: Service, volume_target: Callable[[Any], str]) -> Service:
    """Returns `base` updated by `override`. A volume replaces one that has the same target."""
    merged = dict(base)
    for key, value in override.items():
        inherited = merged.get(key)
        if isinstance(value, Tagged) and value.tag == "!reset":
            merged.pop(key, None)
        elif inherited is None or isinstance(value, Tagged) or key in _KEYS_REPLACED_WHOLE:
            merged[key] = _strip_tags(value)
        elif key in _KEYS_MERGED_BY_NAME:
            merged[key] = merge(as_variables(inherited), as_variables(value), volume_target)
        elif isinstance(inherited, dict) and isinstance(value, dict):
            merged[key] = merge(inherited, value, volume_target)
        elif key == "env_file" or (isinstance(inherited, list) and isinstance(value, list)):
            identity = volume_target if key == "volumes" else repr
            entries = [*as_list(inherited), *as_list(_strip_tags(value))]
            merged[key] = list({identity(entry): entry for entry in entries}.values())
        else:
            merged[key] = _strip_tags(value)
    return merged


def rebase_paths(service: Service, folder: str, variables: Variables) -> Service:
    """Returns a service from a file in `folder`, with its relative paths prefixed by `folder`."""

    def rebase(entry: Any, path_key: str, is_path: bool) -> Any:
        """Unless `is_path`, a bare name is a named volume and stays as it is."""
        if isinstance(entry, dict):
            if path_key not in entry:
                return entry
            is_path = is_path or entry.get("type") == "bind"
            return entry | {path_key: rebase(entry[path_key], path_key, is_path)}
        text = variables.expand(str(entry))
        is_relative = text.startswith(".") or (is_path and not text.startswith(("/", "~")))
        if not is_relative:
            return entry
        source, colon, rest = text.partition(":")
        source = os.path.normpath(f"{folder}/{source}")
        if not source.startswith("."):
            source = f"./{source}"
        return escape_dollars(source + colon + rest)

    if folder == ".":
        return service
    rebased = dict(service)
    if "volumes" in service:
        volumes = as_list(service["volumes"])
        rebased["volumes"] = [rebase(entry, "source", is_path=False) for entry in volumes]
    if "env_file" in service:
        env_files = as_list(service["env_file"])
        rebased["env_file"] = [rebase(entry, "path", is_path=True) for entry in env_files]
    return rebased
