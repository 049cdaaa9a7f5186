"""Settings as a compose file: the user's own with as little changed as can be, or a new one."""

import contextlib
import os
from pathlib import Path, PurePosixPath
from typing import Any

from genesis_lab.deployments.launches import compose_file, flags, shell, switches
from genesis_lab.deployments.launches.compose_file import ComposeFile
from genesis_lab.deployments.launches.compose_merge import Service, as_list, as_variables
from genesis_lab.deployments.launches.interpolation import escaped
from genesis_lab.deployments.launches.launch import Launch, Mount, host_path
from genesis_lab.deployments.launches.launch_checks import OFFICIAL_IMAGE
from genesis_lab.deployments.porting import settings as shared
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.deployments.porting.settings import KEY_VARIABLE, Settings
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, listing
from genesis_lab.server.compose import HUB_CACHE

OUR_IMAGE = "genesis-lab"
_HUB_MOUNT = f"~/.cache/huggingface:{HUB_CACHE}"
_GPUS = {"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}


def _bind(mount: Mount) -> dict[str, Any]:
    """The long form, in which a colon in a path means nothing."""
    kind = "bind" if mount.source.startswith(("/", ".", "~")) else "volume"
    entry = {"type": kind, "source": escaped(mount.source), "target": escaped(mount.target)}
    return {key: text for key, text in entry.items() if text} | {"read_only": mount.read_only}


def _new_service(launch: Launch | None) -> Service:
    """For a `docker run` line, with its mounts and ports. Otherwise on loopback."""
    inner = launch.engine.get("port", 8000) if launch else 8000
    is_docker = bool(launch and launch.in_container)
    ports = launch.ports if launch and is_docker else []
    return {
        "image": None,
        "ipc": "host",
        "ports": [escaped(port) for port in ports or [f"127.0.0.1:{inner}:{inner}"]],
        "volumes": [*map(_bind, launch.mounts)] if launch and is_docker else [_HUB_MOUNT],
        "environment": {"HF_TOKEN": None},
        "deploy": {"resources": {"reservations": {"devices": [_GPUS]}}},
    }


class _Export:
    def __init__(self, settings: Settings, origin: Origin | None) -> None:
        self.settings, self.origin = settings, origin
        self.file = origin.compose if origin else None
        self.launch = origin.launch if origin else Launch("vllm", Path())
        self.service = (
            self.file.service(self.launch.name)
            if self.file
            else _new_service(origin.launch if origin else None)
        )
        self.added: list[Mount] = []

    def _tell(self, message: str, advice: str = "") -> None:
        self.settings.findings.append(Finding("warning", message, advice))

    def _inside(self, value: Any) -> Any:
        """A path as the container sees it. One that no mount holds gets a mount of its own."""
        if isinstance(value, dict):
            return {key: self._inside(item) for key, item in value.items()}
        if not isinstance(value, str) or not value or "\0" in value:
            return value
        path, is_here = host_path(Path(), value), value.startswith(("/", "./", "../", "~/"))
        for mount in [*self.launch.mounts, *self.added] if is_here else []:
            source = host_path(self.launch.folder, mount.source)
            if mount.source.startswith(("/", ".", "~")) and path.is_relative_to(source):
                return str(PurePosixPath(mount.target) / path.relative_to(source))
        if is_here and os.path.exists(path) and path != Path("/"):  # noqa: PTH110
            self.added.append(Mount(str(path), f"/mnt/{len(self.added) + 1}/{path.name}", True))
            return self.added[-1].target
        return value

    def _spellings(self, file: ComposeFile) -> dict[str, list[str]]:
        """Each option's words as the user wrote them, variables and all."""
        command, variables = self.service.get("command"), file.variables()
        found: dict[str, list[str]] = {}
        with contextlib.suppress(InputError):
            raw = [str(w) for w in command] if isinstance(command, list) else None
            raw = shell.split(str(command or "")) if raw is None else raw
            words = compose_file.words_of(command, variables)
            if words != [variables.expand(word) for word in raw]:
                return {}
            # Only what follows `vllm serve` is flags.
            start = words.index("serve") + 1 if "serve" in words[:5] else 0
            for name, place in flags.groups(words[start:]):
                found[name] = found.get(name, []) + raw[start:][place]
        return {
            name: own
            for name, own in found.items()
            if flags.engine_of([variables.expand(word) for word in own])
            == ({name: self.launch.engine.get(name)}, [])
        }

    def _command(self) -> list[str]:
        theirs = self.origin.engine if self.origin else {}
        spellings = self._spellings(self.file) if self.file else {}
        hidden, words = shared.secret_options(self.settings.engine), []
        for name, value in ({"model": self.settings.model} | self.settings.engine).items():
            is_same = name in theirs and theirs[name] == value
            if name == "host" and not self.launch.in_container:
                continue  # On a container's own loopback, nothing could reach it.
            if is_same and name in spellings:
                words += spellings[name]
            elif name not in hidden:
                is_inner = is_same and self.launch.in_container
                inner = self.launch.engine[name] if is_inner else self._inside(value)
                words += map(escaped, shared.flag_words(name, inner))
            elif name != "api_key":
                self._tell(f"--{name.replace('_', '-')} is left out, since it holds a secret.")
        return words

    def _their_variables(self) -> dict[str, Any]:
        """As they are written, with those that a script set, and without any patch's."""
        launch, own = self.launch, as_variables(self.service.get("environment"))
        if self.origin:
            kept = launch.environment if launch.in_container else self.origin.variables
            secrets = self.origin.secrets
            changed = (n for n in kept if n not in secrets and launch.declared.get(n) != kept[n])
            own |= {name: escaped(kept[name]) for name in changed}
            own |= dict.fromkeys(name for name in secrets if name not in launch.declared)
        own = {name: value for name, value in own.items() if not switches.is_ours(name)}
        # An env file's flags stay in force unless they are emptied here.
        return own | dict.fromkeys(filter(switches.is_ours, launch.from_env_files), "")

    def _environment(self, command: list[str]) -> dict[str, Any]:
        own, theirs = self._their_variables(), self.origin.variables if self.origin else {}
        for name, text in self.settings.variables.items():
            if theirs.get(name) != text:
                own[name] = escaped(self._inside(text))
        has_flag = any(name == "api_key" for name, _ in flags.groups(command))
        has_key = "api_key" in self.settings.engine or KEY_VARIABLE in self.launch.environment
        if has_key and not has_flag and not self._declares_the_key:
            # A server that had a key must not come up without one.
            own[KEY_VARIABLE] = f"${{{KEY_VARIABLE}:?}}"
            self._tell(f"Its API key now comes from {KEY_VARIABLE}.", "Export that.")
        return own

    @property
    def _declares_the_key(self) -> bool:
        value = self.launch.declared.get(KEY_VARIABLE)
        return bool(value) or (value is not None and "api_key" not in self.settings.engine)

    def _volumes(self) -> list[Any]:
        entries = as_list(self.service.get("volumes"))
        mounts = self.launch.mounts if self.launch.mounts else [Mount("", "", False)] * len(entries)
        stale = [m for m in mounts if m.replaces_vllm or m.is_original_genesis]
        if stale:
            names = listing((PurePosixPath(mount.target).name for mount in stale), 40)
            self._tell(f"Mounts that change vLLM are left out, as in the arm: {names}.")
        kept = [entry for entry, mount in zip(entries, mounts, strict=True) if mount not in stale]
        return [*kept, *map(_bind, self.added)]

    def document(self, image: str | None) -> dict[str, Any]:
        command = self._command()
        changes = {
            "image": escaped(image or (OUR_IMAGE if self.settings.has_patches else OFFICIAL_IMAGE)),
            "entrypoint": ["vllm", "serve"],
            "command": command,
            "environment": self._environment(command),
            "volumes": self._volumes(),
        }
        if steps := [words[0] for words in self.launch.steps if words and words[0] != "set"]:
            self._tell(f"These other commands of its script are left out: {listing(steps)}.")
        if "build" in self.service:
            self._tell("Its `build` is left out, and it takes an image instead.")
        if changes["image"] == OUR_IMAGE:
            changes["pull_policy"] = "never"
            advice = f"In a checkout of genesis-lab: docker build -t {OUR_IMAGE} ."
            self.settings.findings.append(Finding("note", "It needs our image.", advice))
        service = {k: v for k, v in (self.service | changes).items() if k != "build"}
        whole = self.file.document if self.file else {"services": {}}
        named = [m.source for m in self.launch.mounts if _bind(m)["type"] == "volume" and m.source]
        if named and not self.file:
            whole["volumes"] = {name: {"external": True} for name in named}
        return whole | {"services": whole["services"] | {self.launch.name: service}}


def document(settings: Settings, origin: Origin | None, image: str | None) -> dict[str, Any]:
    return _Export(settings, origin).document(image)
