"""What an exported file must start, and how a launch differs from that."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from genesis_lab.deployments.launches import flags, patch_flags, removed_settings, unknown_settings
from genesis_lab.deployments.launches.launch import Launch, Mount, host_path
from genesis_lab.deployments.porting import patchers
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.deployments.porting.settings import ExportSettings, flag_words, secret_options
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, join_truncated
from genesis_lab.privacy import HIDDEN, is_secret, mask_secrets
from genesis_lab.server.options import flag_name

OUR_IMAGE = "genesis-lab"
NEEDS_OUR_IMAGE = Finding(
    "note", "It needs our image.", f"In a checkout of genesis-lab: docker build -t {OUR_IMAGE} ."
)


class Difference(NamedTuple):
    kind: Literal["image", "option", "variable", "command", "mount"]
    name: str
    # Within an option that is a mapping.
    keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        flag = ".".join([flag_name(self.name), *self.keys])
        return {"image": "the image", "option": flag}.get(self.kind, self.name)


PATCHER = Difference("command", "a command that patches vLLM")


class NoEditError(InputError):
    """No edit of the user's file gives the arm."""

    def __init__(self, differences: set[Difference]) -> None:
        self.names = join_truncated(map(str, sorted(differences)))
        super().__init__(
            "Nothing was written: read back, the file would not give the arm, but differ in "
            f"{self.names}. `--format command` shows what the arm needs."
        )


def leaves(value: Any, keys: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    """Returns the values within nested mappings, by their keys."""
    if not isinstance(value, dict) or not value:
        return {keys: value}
    parts = (leaves(item, (*keys, key)) for key, item in value.items())
    return {path: leaf for part in parts for path, leaf in part.items()}


@dataclass(frozen=True)
class Target:
    """Paths are the container's."""

    # None for a server that runs in no container.
    image: str | None
    engine: dict[str, Any]
    variables: dict[str, str]
    added_mounts: list[Mount]
    # Variables that only steer the user's script. They may be changed to reach the options.
    knobs: set[str]

    def _option_differences(self, launch: Launch) -> Iterator[Difference]:
        for name in {**self.engine, **launch.engine}:
            if name in secret_options(self.engine) and name not in launch.engine:
                continue  # A secret cannot be written, so its loss is reported on its own.
            wanted, found = leaves(self.engine.get(name)), leaves(launch.engine.get(name))
            if wanted.keys() != found.keys():
                yield Difference("option", name)
            shared = (keys for keys in wanted if keys in found)
            yield from (Difference("option", name, k) for k in shared if wanted[k] != found[k])

    def _variable_differences(self, launch: Launch) -> Iterator[Difference]:
        for name in {**self.variables, **launch.environment}.keys() - self.knobs:
            wanted, found = self.variables.get(name), launch.environment.get(name)
            is_ours = patch_flags.is_genesis_variable(name)
            if wanted is None and is_ours and found == "":
                continue
            is_passed_through = found is None or (wanted is None and not is_ours)
            if is_passed_through and (is_secret(name, "") or HIDDEN in (wanted or "")):
                continue
            if found != (wanted and mask_secrets(name, wanted)):
                yield Difference("variable", name)

    def differences(self, launch: Launch) -> set[Difference]:
        """Returns what keeps the launch from being the measured arm."""
        if not launch.is_vllm or launch.stop_message:
            return {Difference("command", "its start of vLLM")}
        found = {*self._option_differences(launch), *self._variable_differences(launch)}
        options, variables = unknown_settings.unsettled(launch)
        found |= {Difference("option", name) for name in options}
        found |= {Difference("variable", name) for name in variables}
        if any(patchers.patches_vllm(command, launch) for command in launch.other_commands):
            found.add(PATCHER)
        if launch.image != self.image:
            found.add(Difference("image", ""))
        return found


class _ContainerPaths:
    """Translates the host's paths through a launch's mounts, and adds mounts where needed."""

    def __init__(self, launch: Launch, is_on_host: bool) -> None:
        self._launch = launch
        self.is_on_host = is_on_host
        # Whether the server stays where it is, in a container or on the host.
        self.stays = launch.in_container or is_on_host
        self.added_mounts: list[Mount] = []

    def translate(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.translate(item) for key, item in value.items()}
        is_path = isinstance(value, str) and value.startswith(("/", "./", "../", "~/"))
        if self.is_on_host or not is_path or "\0" in value:
            return value
        path = host_path(Path(), value)
        for mount in [*self._launch.mounts, *self.added_mounts]:
            source = host_path(self._launch.folder, mount.source)
            if mount.is_bind and path.is_relative_to(source):
                return str(PurePosixPath(mount.target) / path.relative_to(source))
        if os.path.exists(path) and path != Path("/"):  # noqa: PTH110
            target = f"/mnt/{len(self.added_mounts) + 1}/{path.name}"
            self.added_mounts.append(Mount(str(path), target, read_only=True))
            return target
        return value


def _engine(settings: ExportSettings, origin: Origin, paths: _ContainerPaths) -> dict[str, Any]:
    launch, user_engine = origin.launch, origin.engine
    engine = {}
    for name, value in ({"model": settings.model} | settings.engine).items():
        if paths.stays and name in user_engine and user_engine[name] == value:
            engine[name] = launch.engine[name]
        # On a container's own loopback, nothing could reach it.
        elif name != "host" or paths.is_on_host:
            # Through the flags, so that it has the type which reading the file back gives.
            engine |= flags.parse_engine_args(flag_words(name, paths.translate(value)))[0]
    return engine


def _variables(settings: ExportSettings, origin: Origin, paths: _ContainerPaths) -> dict[str, str]:
    launch, portable = origin.launch, origin.variables
    if paths.stays:
        kept = {
            name: text
            for name, text in launch.environment.items()
            if not removed_settings.is_refused_variable(name)
        }
    else:
        kept = {name: paths.translate(text) for name, text in portable.items()}
    changed = {
        name: paths.translate(text)
        for name, text in settings.variables.items()
        if portable.get(name) != text
    }
    ours = set(filter(patch_flags.is_genesis_variable, [*kept, *changed]))
    if settings.has_user_patches and paths.stays:
        return kept | {name: text for name, text in changed.items() if name not in ours}
    return {n: text for n, text in kept.items() if n not in ours or text == HIDDEN} | changed


def make_target(
    settings: ExportSettings, origin: Origin, image: str | None, *, keeps_script: bool
) -> Target:
    """`keeps_script` says whether the export still runs the script that the user wrote."""
    paths = _ContainerPaths(origin.launch, is_on_host=image is None)
    engine, variables = _engine(settings, origin, paths), _variables(settings, origin, paths)
    knobs = {
        name
        for name in (origin.launch.script_variables if keeps_script else ())
        if not unknown_settings.is_measured_variable(name)
        and variables.get(name) == origin.launch.environment.get(name)
    }
    return Target(image, engine, variables, paths.added_mounts, knobs)
