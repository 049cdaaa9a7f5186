"""One start of vLLM, as a compose service, a script or a command line describes it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from genesis_lab.deployments.launches import flags, shell
from genesis_lab.findings import Finding, listing
from genesis_lab.privacy import is_secret, masked

MAX_SHELLS = 4
_SHELLS = ("bash", "sh", "zsh", "dash")
_MODULES = re.compile(r"vllm\.entrypoints\.(openai\.api_server|cli\.main)")
# What may stand before a command and only run it.
_WRAPPERS = {"exec", "env", "nohup", "sudo", "time", "nice", "setsid", "stdbuf", "taskset"}
_WRAPPERS |= {"numactl", "uv", "uvx", "conda", "micromamba", "poetry", "pixi", "tini", "timeout"}
_IMAGES = r"vllm-openai|(vllm|genesis|genesis-lab)(:|@|$)"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


class Mount(NamedTuple):
    source: str
    target: str
    read_only: bool

    @property
    def replaces_vllm(self) -> bool:
        return bool(re.search(r"-packages/vllm(/|$)", self.target))

    @property
    def is_original_genesis(self) -> bool:
        names = r"/(_genesis|sndr_core|genesis_(vllm_)?plugin)(/|$)|patch_genesis"
        return bool(re.search(names, f"{self.source}/{self.target}"))


def mount_of(text: str) -> Mount:
    """From `source:target:mode`. A source may start with a Windows drive."""
    drive = re.match(r"[A-Za-z]:[\\/](?=.*:/)|", text)
    source, *rest = text[drive.end() if drive else 0 :].split(":")
    if not rest:
        return Mount("", source, False)
    read_only = "ro" in "".join(rest[1:]).split(",")
    return Mount((drive[0] if drive else "") + source, rest[0], read_only)


@dataclass
class Launch:
    name: str
    # Relative paths start here.
    folder: Path
    environment: dict[str, str] = field(default_factory=dict)
    # Of a compose service: what it has before any script runs, and the names in its env files.
    declared: dict[str, str] = field(default_factory=dict)
    from_env_files: list[str] = field(default_factory=list)
    image: str | None = None
    mounts: list[Mount] = field(default_factory=list)
    ports: list[str] = field(default_factory=list)
    is_vllm: bool = False
    in_container: bool = False
    # With `model`. A secret is hidden, here and in the environment.
    engine: dict[str, Any] = field(default_factory=dict)
    # The other commands of its script.
    steps: list[list[str]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def serve(self, words: Sequence[str]) -> None:
        self.is_vllm = True
        self.engine, findings = flags.engine_of(words)
        self.findings += findings

    def add_variables(self, variables: Mapping[str, str | None]) -> None:
        """None is a name that is passed on, and not set here. A secret may well be set there."""
        given = ((n, v) for n, v in variables.items() if v is not None or is_secret(n, ""))
        self.environment |= {name: masked(name, value or "") for name, value in given}

    def on_the_host(self, path: str) -> str:
        """Where a path inside the container lies outside it, if a mount says."""
        inner = PurePosixPath(path)
        binds = [mount for mount in self.mounts if mount.source.startswith(("/", ".", "~"))]
        for mount in sorted(binds, key=lambda mount: -len(mount.target)):
            if inner.is_absolute() and inner.is_relative_to(mount.target):
                return str(host_path(self.folder, mount.source) / inner.relative_to(mount.target))
        return path


def host_path(folder: Path, source: str) -> Path:
    return Path(os.path.normpath(folder.absolute() / os.path.expanduser(source)))  # noqa: PTH111


def unwrapped(words: Sequence[str], programs: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """From the first of these programs on, and the variables that `env` gives it."""
    names = [PurePosixPath(word).name for word in words]
    for at, name in enumerate(names if names and names[0] in _WRAPPERS else names[:1]):
        if name in programs or ("python" in programs and re.fullmatch(r"python[\d.]*", name)):
            pairs = filter(None, map(_ASSIGNMENT.fullmatch, words[:at]))
            return [name, *words[at + 1 :]], {pair[1]: pair[2] for pair in pairs}
    return [], {}


def _vllm_flags(words: Sequence[str]) -> list[str] | None:
    if list(words[:2]) == ["vllm", "serve"]:
        return list(words[2:])
    at = next((n for n, word in enumerate(words[:5]) if _MODULES.fullmatch(word)), None)
    return None if at is None else [word for word in words[at + 1 :] if word != "serve"]


def script_findings(script: shell.Script, launch: Launch) -> Iterator[Finding]:
    if script.has_syntax_error:
        yield Finding("warning", "Part of the script is not valid shell, so it may be misread.")
    said = str([launch.engine, launch.environment, launch.mounts, launch.image])
    if unknown := [text[:40] for text in script.unevaluated if repr(text)[1:-1] in said]:
        message = f"Only running it would give {listing(unknown)}, which stays text."
        yield Finding("warning", message, "Write the value in its place.")
    if script.in_branches:
        message = (
            f"It sets {listing(script.in_branches)} under a condition. The first value counts."
        )
        yield Finding("note", message)
    if script.variables.missing:
        names = listing(f"${name}" for name in script.variables.missing)
        yield Finding("note", f"{names} had no value here, and so read as empty.")


def follow(
    launch: Launch, command: Sequence[str], known: Mapping[str, str], depth: int = 0
) -> bool:
    """Fills in the launch if this command starts vLLM, itself or through `bash -c`."""
    words, variables = unwrapped(command, ("vllm", "python", *_SHELLS))
    if (own := _vllm_flags(words)) is not None:
        launch.add_variables(variables)
        launch.serve(own)
        return True
    at = next((n for n, word in enumerate(words) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), 0)
    if not at or words[0] not in _SHELLS or at + 1 == len(words) or depth == MAX_SHELLS:
        return False
    # The word after the script is its $0.
    script = shell.Script(words[at + 1], {**known, **variables}, words[at + 3 :])
    for step in reversed(script.commands):
        inner = {**known, **variables, **step.environment}
        if follow(launch, step.words, inner, depth + 1):
            launch.add_variables(variables | step.environment)
            launch.steps += [other.words for other in script.commands if other is not step]
            launch.findings += script_findings(script, launch)
            return True
    return False


def in_a_container(launch: Launch, entrypoint: list[str] | None, command: list[str]) -> None:
    """The official image's own entrypoint is `vllm serve`."""
    launch.in_container = True
    if follow(launch, [*(entrypoint or []), *command], launch.environment):
        if entrypoint is None and "vllm/vllm-openai" in (launch.image or ""):
            message = "The image's entrypoint is `vllm serve`, and the command is added to that."
            advice = "Start the command at the model, or set an entrypoint."
            launch.findings.append(Finding("warning", message, advice))
        return
    # A script that is not here most likely passes its arguments on.
    named = {name for name, _ in flags.groups(command)}
    is_telling = named & {"max_model_len", "gpu_memory_utilization", "tensor_parallel_size"}
    if is_telling or re.search(_IMAGES, launch.image or ""):
        launch.serve(command)
        if entrypoint:
            launch.steps.append(entrypoint)
            message = "Its entrypoint does not name vLLM, so only the command's flags were read."
            launch.findings.append(Finding("warning", message))
