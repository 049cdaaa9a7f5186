"""How Compose lays one service over the one that it extends."""

import os
from collections.abc import Callable
from typing import Any

from genesis_lab.deployments.launches.interpolation import Variables, escaped
from genesis_lab.errors import InputError
from genesis_lab.yaml_file import Tagged

Service = dict[str, Any]
# These may each be a list of NAME=value or a mapping.
_NAMED = ("environment", "labels", "sysctls", "annotations")
_REPLACED = ("command", "entrypoint", "test")


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_variables(value: Any) -> dict[str, Any]:
    """None stands for a name alone, which takes its value from the shell."""
    if isinstance(value, dict):
        return dict(value)
    if not all(isinstance(entry, str) for entry in as_list(value)):
        raise InputError("a list of variables holds something other than NAME=value.")
    entries = (entry.partition("=") for entry in as_list(value))
    return {name: text if is_set else None for name, is_set, text in entries}


def _untagged(value: Any) -> Any:
    if isinstance(value, Tagged):
        return _untagged(value.value)
    if isinstance(value, dict):
        return merged({}, value, str)
    return list(map(_untagged, value)) if isinstance(value, list) else value


def merged(base: Service, own: Service, target_of: Callable[[Any], str]) -> Service:
    result = dict(base)
    for key, value in own.items():
        below = result.get(key)
        if isinstance(value, Tagged) and value.tag == "!reset":
            result.pop(key, None)
        elif below is None or isinstance(value, Tagged) or key in _REPLACED:
            result[key] = _untagged(value)
        elif key in _NAMED:
            result[key] = merged(as_variables(below), as_variables(value), target_of)
        elif isinstance(below, dict) and isinstance(value, dict):
            result[key] = merged(below, value, target_of)
        elif key == "env_file" or (isinstance(below, list) and isinstance(value, list)):
            identity = target_of if key == "volumes" else repr
            entries = [*as_list(below), *as_list(_untagged(value))]
            result[key] = list({identity(entry): entry for entry in entries}.values())
        else:
            result[key] = _untagged(value)
    return result


def moved(service: Service, folder: str, variables: Variables) -> Service:
    """A service from a file in that folder, with its relative paths made to start here."""

    def path(entry: Any, key: str, is_path: bool) -> Any:
        if isinstance(entry, dict):
            is_path = is_path or entry.get("type") == "bind"
            return entry | {key: path(entry[key], key, is_path)} if key in entry else entry
        text = variables.expand(str(entry))
        if not (text.startswith(".") or (is_path and not text.startswith(("/", "~")))):
            return entry
        source, colon, rest = text.partition(":")
        new = os.path.normpath(f"{folder}/{source}")
        return escaped(("" if new.startswith(".") else "./") + new + colon + rest)

    if folder == ".":
        return service
    places = {"volumes": ("source", False), "env_file": ("path", True)}
    return service | {
        name: [path(entry, *places[name]) for entry in as_list(service[name])]
        for name in places
        if name in service
    }
