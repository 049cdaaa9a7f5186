"""The services of a compose file, with `extends` followed and then variables expanded."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from genesis_lab import yaml_file
from genesis_lab.deployments.launches import compose_merge, interpolation, shell
from genesis_lab.deployments.launches import launch as launches
from genesis_lab.deployments.launches.compose_merge import Service, as_list, as_variables
from genesis_lab.deployments.launches.interpolation import Variables
from genesis_lab.deployments.launches.launch import Launch, Mount
from genesis_lab.errors import InputError, unknown
from genesis_lab.findings import Finding, listing

MAX_SERVICES, MAX_EXTENDS = 100, 16


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def mount_of(entry: Any, variables: Variables) -> Mount:
    if not isinstance(entry, dict):
        return launches.mount_of(variables.expand(_text(entry)))
    keys = ("source", "target", "read_only")
    source, target, read_only = (variables.expand(_text(entry.get(key, ""))) for key in keys)
    is_bare = entry.get("type") == "bind" and not source.startswith(("/", ".", "~"))
    return Mount("./" * is_bare + source, target, read_only == "true")


def words_of(command: Any, variables: Variables) -> list[str]:
    if isinstance(command, list):
        return [variables.expand(_text(word)) for word in command]
    return [] if command is None else shell.split(variables.expand(_text(command)))


def _port(entry: Any) -> str:
    if not isinstance(entry, dict):
        return _text(entry)
    return ":".join(_text(entry[k]) for k in ("host_ip", "published", "target") if entry.get(k))


class ComposeFile:
    def __init__(self, path: Path, environ: Mapping[str, str]) -> None:
        self.path = path
        self.findings: list[Finding] = []
        self._documents: dict[Path, dict[str, Any]] = {}
        self.document = self._document(path)
        beside = path.parent / ".env"
        self._known = (interpolation.env_file(beside, environ) if beside.is_file() else {}) | {
            **environ
        }
        if self.document.get("include"):
            message = "The files under `include` were not read."
            self.findings.append(Finding("note", message, "Inspect each on its own."))
        if override := next(path.parent.glob("*compose.override.y*ml"), None):
            message = f"{override.name} was not read, though Compose may add it."
            advice = "To read both, inspect the output of `docker compose config`."
            self.findings.append(Finding("note", message, advice))

    def variables(self) -> Variables:
        """The shell's, over those of `.env`."""
        return Variables(self._known)

    def _document(self, path: Path) -> dict[str, Any]:
        if (key := Path(os.path.realpath(path))) not in self._documents:
            document, repeats = yaml_file.read_compose(path)
            if not isinstance(document, dict) or not isinstance(document.get("services"), dict):
                raise InputError("it has no `services` mapping.")
            if len(document["services"]) > MAX_SERVICES:
                raise InputError(f"it has over {MAX_SERVICES} services.")
            advice = "Compose refuses such a file. Keep one; the last was read."
            self.findings += [Finding("error", f"{path.name}, {r}.", advice) for r in repeats]
            self._documents[key] = document
        return self._documents[key]

    def service(self, name: str) -> Service:
        """With all that it extends, and its variables still as they are written."""
        return self._flattened(self.path, name, [])

    def _flattened(self, path: Path, name: str, trail: list[tuple[str, str]]) -> Service:
        if (here := (os.path.realpath(path), name)) in trail:
            raise InputError(f"`extends` is a loop: {' -> '.join(n for _, n in [*trail, here])}.")
        if len(trail) > MAX_EXTENDS:
            raise InputError(f"`extends` goes over {MAX_EXTENDS} services deep.")
        try:
            services = self._document(path)["services"]
        except InputError as error:
            raise InputError(f"it extends {path.name}: {error}") from None
        if name not in services:
            raise unknown("service", name, services)
        if not isinstance(own := services[name], dict):
            raise InputError(f"the service {name!r} is not a mapping.")
        own, base, variables = dict(own), {}, self.variables()
        if parent := own.pop("extends", None):
            parent = parent if isinstance(parent, dict) else {"service": parent}
            file = path.parent / variables.expand(_text(parent.get("file", path.name)))
            if "\0" in str(file):
                raise InputError("`extends` names no file.")
            base = self._flattened(
                file, variables.expand(_text(parent.get("service", ""))), [*trail, here]
            )
            base = compose_merge.moved(base, os.path.relpath(file.parent, path.parent), variables)
        return compose_merge.merged(base, own, lambda entry: mount_of(entry, variables).target)

    def _env_files(self, service: Service, variables: Variables, launch: Launch) -> None:
        for entry in as_list(service.get("env_file")):
            entry = entry if isinstance(entry, dict) else {"path": entry}
            name = variables.expand(_text(entry.get("path", "")))
            if os.path.isfile(file := launches.host_path(self.path.parent, name)):  # noqa: PTH113
                known = launch.environment | self._known
                launch.add_variables(interpolation.env_file(file, known))
            elif entry.get("required", True):
                message = f"Its env file {name} is not here, so its variables were not read."
                launch.findings.append(Finding("warning", message))

    def launch(self, name: str) -> Launch:
        service, variables = self.service(name), self.variables()
        launch = Launch(name, self.path.parent)
        self._env_files(service, variables, launch)
        launch.from_env_files = list(launch.environment)
        for key, value in as_variables(service.get("environment")).items():
            key = variables.expand(key)
            text = variables.get(key) if value is None else variables.expand(_text(value))
            launch.add_variables({key: text})
        launch.declared = dict(launch.environment)
        if image := service.get("image"):
            launch.image = variables.expand(_text(image))
        launch.mounts = [mount_of(entry, variables) for entry in as_list(service.get("volumes"))]
        launch.ports = [variables.expand(_port(entry)) for entry in as_list(service.get("ports"))]
        entrypoint = service.get("entrypoint")
        launches.in_a_container(
            launch,
            None if entrypoint is None else words_of(entrypoint, variables),
            words_of(service.get("command"), variables),
        )
        launch.findings += _unset(variables)
        return launch

    def launches(self) -> list[Launch]:
        found = []
        for name in self.document["services"]:
            try:
                found.append(self.launch(name))
            except InputError as error:
                raise InputError(f"service {name!r}: {error}") from None
        return found


def _unset(variables: Variables) -> Iterator[Finding]:
    advice = "Export it, or put it in .env beside the file."
    if required := [name for name, is_required in variables.missing.items() if is_required]:
        message = f"{listing(required)} must be set, and is not set here."
        yield Finding("warning", message, f"Compose stops without it. {advice}")
    if others := [name for name in variables.missing if name not in required]:
        yield Finding("warning", f"{listing(others)} is not set here, and reads as empty.", advice)
