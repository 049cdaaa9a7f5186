"""One start of vLLM, as a compose service, a script or a command line describes it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from genesis_lab.deployments.bash import unknown
from genesis_lab.deployments.bash.state import Start
from genesis_lab.deployments.bash.syntax import Simple
from genesis_lab.deployments.launches import flags
from genesis_lab.findings import Finding
from genesis_lab.privacy import HIDDEN, is_secret, mask_secrets

# By name, the questions that would settle a setting which only the machine knows.
Unknowns = dict[str, list[unknown.Question]]
# Stands among the unknown options for words that may be any flags.
FURTHER_ARGUMENTS = "its further arguments"


class Mount(NamedTuple):
    source: str
    target: str
    read_only: bool

    @property
    def is_bind(self) -> bool:
        """Whether the source is a path on the host, and not a named volume."""
        return self.source.startswith(("/", ".", "~"))

    @property
    def replaces_vllm(self) -> bool:
        """Whether it is mounted over vLLM's installed files."""
        return bool(re.search(r"-packages/vllm(/|$)", self.target))

    @property
    def is_original_genesis(self) -> bool:
        """Whether it holds the original Genesis patcher."""
        pattern = r"/(_genesis|sndr_core|genesis_(vllm_)?plugin)(/|$)|patch_genesis"
        return bool(re.search(pattern, f"{self.source}/{self.target}"))


def parse_short_mount(text: str) -> Mount:
    """Parses `source:target:mode`. The source may start with a Windows drive."""
    drive_match = re.match(r"[A-Za-z]:[\\/](?=.*:/)", text)
    drive = drive_match[0] if drive_match else ""
    parts = text.removeprefix(drive).split(":")
    if len(parts) == 1:
        return Mount(source="", target=parts[0], read_only=False)
    source, target, *modes = parts
    return Mount(drive + source, target, read_only="ro" in "".join(modes).split(","))


def short_tmpfs(target: str, size: str) -> str:
    """Returns a tmpfs as `--tmpfs` takes it. An empty size leaves Docker's default."""
    return f"{target}:size={size}" if size else target


def host_path(folder: Path, source: str) -> Path:
    """Returns `source` as an absolute path, starting from `folder`. Links are not followed."""
    return Path(os.path.normpath(folder.absolute() / os.path.expanduser(source)))  # noqa: PTH111


@dataclass
class Launch:
    """What a service or command starts. Secrets are masked in `environment` and `engine`."""

    name: str
    # Relative paths start here.
    folder: Path
    # The values of `--assume`, which settle what only the machine knows.
    assumptions: Sequence[str] = ()
    environment: dict[str, str] = field(default_factory=dict)
    # For a compose service: its variables before any script runs.
    declared_environment: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    mounts: list[Mount] = field(default_factory=list)
    ports: list[str] = field(default_factory=list)
    # Docker's settings of these names, as text. `tmpfs` also has the mounts of that type.
    ipc: str | None = None
    shm_size: str | None = None
    tmpfs: list[str] = field(default_factory=list)
    is_vllm: bool = False
    in_container: bool = False
    # A container's entrypoint, where None is the image's own, and whether that or the command
    # visibly starts vLLM.
    entrypoint: list[str] | None = None
    names_vllm: bool = False
    # vLLM's options, including `model`.
    engine: dict[str, Any] = field(default_factory=dict)
    # These are not in `engine` and `environment`.
    unknown_options: Unknowns = field(default_factory=dict)
    unknown_variables: Unknowns = field(default_factory=dict)
    # The values that some of them have, on one way through the script or another.
    possible_values: dict[str, list[str]] = field(default_factory=dict)
    # What else is unknown, such as "its mounts". These stay as the file writes them.
    unknown_setup: Unknowns = field(default_factory=dict)
    # Of its script: the commands that start vLLM, the other programs that it runs with their
    # expanded words, and the variables that it reads.
    starts: list[Start] = field(default_factory=list)
    other_commands: list[tuple[Simple | None, tuple[str, ...]]] = field(default_factory=list)
    script_variables: list[str] = field(default_factory=list)
    # Why its script never gets to vLLM.
    stop_message: str | None = None
    findings: list[Finding] = field(default_factory=list)

    @property
    def other_programs(self) -> list[str]:
        return list(dict.fromkeys(unknown.reveal(words[0]) for _, words in self.other_commands))

    def set_vllm_args(self, words: Sequence[str]) -> None:
        """Marks this as a launch of vLLM, and parses the words that follow `vllm serve`."""
        self.is_vllm = True
        self.unknown_options = {}
        spans = flags.split_by_option(words)
        has_model = any(name == "model" and words[span][0][:1] == "-" for name, span in spans)
        known_words: list[str] = []
        for name, span in spans:
            asked = unknown.questions(*words[span])
            if not asked:
                known_words += words[span]
                self.unknown_options.pop(name, None)
            elif name == "api_key":
                known_words += ["--api-key", HIDDEN]
            else:
                is_positional = name == "model" and not words[span.start].startswith("-")
                is_any_flag = (is_positional and has_model) or unknown.is_unknown(name)
                label = FURTHER_ARGUMENTS if is_any_flag else name
                self.unknown_options.setdefault(label, []).extend(asked)
            has_model |= name == "model"
        engine, findings = flags.parse_engine_args(known_words)
        self.engine = {
            name: value for name, value in engine.items() if name not in self.unknown_options
        }
        if FURTHER_ARGUMENTS in self.unknown_options:
            # An unknown flag may take the next word as its value.
            findings = [finding for finding in findings if "follows no flag" not in finding.message]
        self.findings += findings

    def add_variables(self, variables: Mapping[str, str | None]) -> None:
        """Adds variables to the environment, with secrets masked.

        None marks a name that is passed through but is not set here. It is dropped unless it is a
        secret, which may well be set where the server runs.
        """
        for name, value in variables.items():
            asked = unknown.questions(name, value or "")
            if asked and not is_secret(name, ""):
                self.environment.pop(name, None)
                self.unknown_variables[unknown.reveal(name)] = asked
            elif value is not None or is_secret(name, ""):
                self.unknown_variables.pop(name, None)
                self.environment[name] = mask_secrets(name, value or "")

    def mounts_holding(self, path: str) -> list[Mount]:
        """Returns the mounts under which a path of the container lies."""
        return [mount for mount in self.mounts if PurePosixPath(path).is_relative_to(mount.target)]

    def is_on_host(self, path: str) -> bool:
        """Returns whether a path of the container lies in a mounted folder of this machine."""
        return any(mount.is_bind for mount in self.mounts_holding(path))

    def to_host_path(self, path: str) -> str:
        """Returns the host's path for one in the container, or `path` if no mount holds it."""
        inner = PurePosixPath(path)
        binds = [mount for mount in self.mounts if mount.is_bind]
        for mount in sorted(binds, key=lambda mount: -len(mount.target)):
            if inner.is_absolute() and inner.is_relative_to(mount.target):
                return str(host_path(self.folder, mount.source) / inner.relative_to(mount.target))
        return path
