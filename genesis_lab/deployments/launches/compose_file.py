"""Reads the services of a compose file: follows `extends`, and then expands variables."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from genesis_lab import yaml_file
from genesis_lab.deployments.launches import compose_merge, shell, vllm_command
from genesis_lab.deployments.launches.compose_merge import Service, as_list, as_variables
from genesis_lab.deployments.launches.interpolation import Variables, read_env_file
from genesis_lab.deployments.launches.launch import (
    Launch,
    Mount,
    host_path,
    parse_short_mount,
    short_tmpfs,
)
from genesis_lab.errors import InputError, unknown
from genesis_lab.findings import Finding, join_truncated

MAX_SERVICES = 100
MAX_EXTENDS_DEPTH = 16


def as_text(value: Any) -> str:
    """Returns a YAML value as Compose spells it, such as `true` for True."""
    return value if isinstance(value, str) else json.dumps(value)


def _parse_volume(entry: Any, variables: Variables) -> Mount:
    """Returns the mount for an entry of `volumes`, in the short or the long syntax."""
    if not isinstance(entry, dict):
        return parse_short_mount(variables.expand(as_text(entry)))
    source = variables.expand(as_text(entry.get("source", "")))
    target = variables.expand(as_text(entry.get("target", "")))
    read_only = variables.expand(as_text(entry.get("read_only", ""))) == "true"
    mount = Mount(source, target, read_only)
    if entry.get("type") == "bind" and not mount.is_bind:
        return mount._replace(source=f"./{source}")
    return mount


def _tmpfs_entries(service: Service) -> Iterator[str]:
    """Yields the entries of `tmpfs`, and then the volumes of that type in the same form."""
    yield from map(as_text, as_list(service.get("tmpfs")))
    for entry in as_list(service.get("volumes")):
        if isinstance(entry, dict) and entry.get("type") == "tmpfs":
            options = entry.get("tmpfs")
            size = options.get("size", "") if isinstance(options, dict) else ""
            yield short_tmpfs(as_text(entry.get("target", "")), as_text(size))


def command_words(command: Any, variables: Variables) -> list[str]:
    """Returns the expanded words of a `command` or `entrypoint`, given as a list or a string."""
    if isinstance(command, list):
        return [variables.expand(as_text(word)) for word in command]
    return [] if command is None else shell.split(variables.expand(as_text(command)))


def _short_port(entry: Any) -> str:
    """Returns an entry of `ports` in the short syntax."""
    if not isinstance(entry, dict):
        return as_text(entry)
    keys = ("host_ip", "published", "target")
    return ":".join(as_text(entry[key]) for key in keys if entry.get(key))


def _unset_variable_findings(variables: Variables) -> Iterator[Finding]:
    advice = "Export it, or put it in .env beside the file."
    if required := [name for name, is_required in variables.missing.items() if is_required]:
        message = f"{join_truncated(required)} must be set, and is not set here."
        yield Finding("warning", message, f"Compose stops without it. {advice}")
    if optional := [name for name in variables.missing if name not in required]:
        message = f"{join_truncated(optional)} is not set here, and reads as empty."
        yield Finding("warning", message, advice)


class ComposeFile:
    """A compose file, with the `.env` beside it and the files that it extends."""

    def __init__(
        self,
        path: Path,
        environ: Mapping[str, str],
        assumptions: Sequence[str] = (),
        document: dict[str, Any] | None = None,
    ) -> None:
        """A `document` stands in for what the file holds."""
        self.path = path
        self._assumptions = assumptions
        self.findings: list[Finding] = []
        self._documents: dict[Path, dict[str, Any]] = {}
        if document is not None:
            self._documents[Path(os.path.realpath(path))] = document
        self.document = self._load_document(path)
        dotenv = path.parent / ".env"
        dotenv_values = read_env_file(dotenv, environ) if dotenv.is_file() else {}
        self._environ = {**dotenv_values, **environ}
        if self.document.get("include"):
            message = "The files under `include` were not read."
            self.findings.append(Finding("note", message, "Inspect each on its own."))
        if override := next(path.parent.glob("*compose.override.y*ml"), None):
            message = f"{override.name} was not read, though Compose may add it."
            advice = "To read both, inspect the output of `docker compose config`."
            self.findings.append(Finding("note", message, advice))

    def variables(self) -> Variables:
        """Returns the variables to interpolate. The shell's values override those of `.env`."""
        return Variables(self._environ)

    def _load_document(self, path: Path) -> dict[str, Any]:
        real_path = Path(os.path.realpath(path))
        if real_path not in self._documents:
            document, duplicate_keys = yaml_file.read_compose(path)
            if not isinstance(document, dict) or not isinstance(document.get("services"), dict):
                raise InputError("it has no `services` mapping.")
            if len(document["services"]) > MAX_SERVICES:
                raise InputError(f"it has over {MAX_SERVICES} services.")
            advice = "Compose refuses such a file. Keep one; the last was read."
            for duplicate in duplicate_keys:
                self.findings.append(Finding("error", f"{path.name}, {duplicate}.", advice))
            self._documents[real_path] = document
        return self._documents[real_path]

    def service(self, name: str) -> Service:
        """Returns a service merged with all that it extends. Variables are not expanded."""
        return self._resolve_extends(self.path, name, [])

    def _resolve_extends(self, path: Path, name: str, chain: list[tuple[str, str]]) -> Service:
        """`chain` holds the real path and name of each service that led to this one."""
        current = (os.path.realpath(path), name)
        if current in chain:
            loop = " -> ".join(service_name for _, service_name in [*chain, current])
            raise InputError(f"`extends` is a loop: {loop}.")
        if len(chain) > MAX_EXTENDS_DEPTH:
            raise InputError(f"`extends` goes over {MAX_EXTENDS_DEPTH} services deep.")
        try:
            services = self._load_document(path)["services"]
        except InputError as error:
            raise InputError(f"it extends {path.name}: {error}") from None
        if name not in services:
            raise unknown("service", name, services)
        if not isinstance(services[name], dict):
            raise InputError(f"the service {name!r} is not a mapping.")
        service = dict(services[name])
        base: Service = {}
        variables = self.variables()
        if extends := service.pop("extends", None):
            extends = extends if isinstance(extends, dict) else {"service": extends}
            base_file = path.parent / variables.expand(as_text(extends.get("file", path.name)))
            if "\0" in str(base_file):
                raise InputError("`extends` names no file.")
            base_name = variables.expand(as_text(extends.get("service", "")))
            base = self._resolve_extends(base_file, base_name, [*chain, current])
            base_folder = os.path.relpath(base_file.parent, path.parent)
            base = compose_merge.rebase_paths(base, base_folder, variables)
        return compose_merge.merge(
            base, service, lambda entry: _parse_volume(entry, variables).target
        )

    def _add_env_files(self, service: Service, variables: Variables, launch: Launch) -> None:
        for entry in as_list(service.get("env_file")):
            entry = entry if isinstance(entry, dict) else {"path": entry}
            name = variables.expand(as_text(entry.get("path", "")))
            file = host_path(self.path.parent, name)
            if os.path.isfile(file):  # noqa: PTH113
                launch.add_variables(read_env_file(file, launch.environment | self._environ))
            elif entry.get("required", True):
                message = f"Its env file {name} is not here, so its variables were not read."
                launch.findings.append(Finding("warning", message))

    def launch(self, name: str) -> Launch:
        """Returns what the named service would start, with its variables expanded."""
        service = self.service(name)
        variables = self.variables()
        launch = Launch(name, self.path.parent, self._assumptions)
        self._add_env_files(service, variables, launch)
        for key, value in as_variables(service.get("environment")).items():
            key = variables.expand(key)
            text = variables.get(key) if value is None else variables.expand(as_text(value))
            launch.add_variables({key: text})
        launch.declared_environment = dict(launch.environment)
        if image := service.get("image"):
            launch.image = variables.expand(as_text(image))
        for key in ("ipc", "shm_size"):
            if key in service:
                setattr(launch, key, variables.expand(as_text(service[key])))
        launch.tmpfs = [variables.expand(entry) for entry in _tmpfs_entries(service)]
        volumes = as_list(service.get("volumes"))
        launch.mounts = [_parse_volume(entry, variables) for entry in volumes]
        ports = as_list(service.get("ports"))
        launch.ports = [variables.expand(_short_port(entry)) for entry in ports]
        entrypoint = service.get("entrypoint")
        vllm_command.read_container_command(
            launch,
            entrypoint=None if entrypoint is None else command_words(entrypoint, variables),
            command=command_words(service.get("command"), variables),
        )
        launch.findings += _unset_variable_findings(variables)
        return launch
