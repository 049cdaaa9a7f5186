"""Reads a `docker run` or `podman run` command."""

import re
from collections.abc import Mapping, Sequence

from genesis_lab.deployments.bash import unknown
from genesis_lab.deployments.launches import flags, vllm_command, vllm_config
from genesis_lab.deployments.launches.interpolation import read_env_file
from genesis_lab.deployments.launches.launch import Launch, Mount, parse_short_mount, short_tmpfs
from genesis_lab.findings import Finding
from genesis_lab.server import options

# Every other option of `docker run` takes a value.
_BOOLEAN_FLAGS = {"--rm", "--detach", "--interactive", "--tty", "--privileged", "--init", "--quiet"}
_BOOLEAN_FLAGS |= {"--read-only", "--publish-all", "--no-healthcheck", "--oom-kill-disable"}
_BOOLEAN_FLAGS |= {"--replace"}
_BOOLEAN_LETTERS = set("ditPq")
_LONG_FLAGS = {"-e": "--env", "-v": "--volume", "-p": "--publish", "-w": "--workdir"}


def _is_before_the_image(words: Sequence[str]) -> bool:
    """Returns whether the first word is unknown, and more likely Docker's flags than the image."""
    if len(words) < 2 or not unknown.is_wholly_unknown(words[0]):
        return False
    following = words[1]
    if following.startswith("-"):
        ((name, _),) = flags.split_by_option([following])
        return name not in options.known_options() or len(following) == len("-v")
    return not following.startswith("/") and bool(re.search(r"vllm[\w-]*([:@]|$)", following))


def _split_options(words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Returns Docker's flags with their values, and the rest: the image and its command."""
    found = []
    rest = list(words)
    while rest and (rest[0].startswith("-") or _is_before_the_image(rest)):
        flag, equals, value = rest.pop(0).partition("=")
        is_boolean = flag in _BOOLEAN_FLAGS or set(flag[1:]) <= _BOOLEAN_LETTERS
        is_boolean |= unknown.is_unknown(flag[0])
        if flag[:2] in _LONG_FLAGS and len(flag) > 2:
            # As in -eNAME=1.
            value = flag[2:] + equals + value
            flag = flag[:2]
        elif rest and not equals and not is_boolean:
            value = rest.pop(0)
        found.append((_LONG_FLAGS.get(flag, flag), value))
    return found, rest


def _add_long_mount(launch: Launch, text: str) -> None:
    """Adds the value of `--mount` to the launch."""
    keys = {key: value for key, _, value in (part.partition("=") for part in text.split(","))}
    mount = Mount(
        source=keys.get("source") or keys.get("src", ""),
        target=keys.get("target") or keys.get("dst") or keys.get("destination", ""),
        read_only=keys.get("readonly", keys.get("ro", "false")) not in ("false", "0"),
    )
    if keys.get("type") == "tmpfs":
        launch.tmpfs.append(short_tmpfs(mount.target, keys.get("tmpfs-size", "")))
    else:
        launch.mounts.append(mount)


def _reveal_unknown_setup(launch: Launch) -> None:
    """Notes which of Docker's settings are unknown, and leaves them as the file writes them."""

    def reveal(text: str, label: str) -> str:
        if asked := unknown.questions(text):
            launch.unknown_setup.setdefault(label, []).extend(asked)
        return unknown.reveal(text)

    launch.name = unknown.reveal(launch.name)
    launch.image = launch.image and reveal(launch.image, "its image")
    launch.ipc = launch.ipc and reveal(launch.ipc, "its shared memory")
    launch.shm_size = launch.shm_size and reveal(launch.shm_size, "its shared memory")
    launch.tmpfs = [unknown.reveal(entry) for entry in launch.tmpfs]
    launch.ports = [reveal(port, "its ports") for port in launch.ports]
    launch.mounts = [
        Mount(reveal(source, "its mounts"), reveal(target, "its mounts"), read_only)
        for source, target, read_only in launch.mounts
    ]


def read_command(launch: Launch, words: Sequence[str], environ: Mapping[str, str]) -> None:
    """Fills in `launch` from the words of a `docker run` command."""
    docker_flags, rest = _split_options(words[words.index("run") + 1 :])
    entrypoint = None
    working_dir = ""
    # Env files come first, since --env overrides them wherever it stands.
    for flag, value in sorted(docker_flags, key=lambda option: option[0] != "--env-file"):
        if flag == "--env":
            name, equals, text = value.partition("=")
            launch.add_variables({name: text if equals else environ.get(name)})
        elif flag == "--env-file" and (launch.folder / value).is_file():
            launch.add_variables(read_env_file(launch.folder / value, {}))
        elif flag == "--env-file":
            launch.findings.append(
                Finding("warning", f"The env file {unknown.reveal(value)} is not here.")
            )
        elif flag == "--volume":
            launch.mounts.append(parse_short_mount(value))
        elif flag == "--mount":
            _add_long_mount(launch, value)
        elif flag == "--publish":
            launch.ports.append(value)
        elif flag == "--name":
            launch.name = value
        elif flag == "--ipc":
            launch.ipc = value
        elif flag == "--shm-size":
            launch.shm_size = value
        elif flag == "--tmpfs":
            launch.tmpfs.append(value)
        elif flag == "--workdir":
            working_dir = value
        elif flag == "--entrypoint":
            entrypoint = [value] if value else []
        elif asked := unknown.questions(flag):
            launch.unknown_setup.setdefault("Docker's further flags", []).extend(asked)
    if rest:
        launch.image, *command = rest
        _reveal_unknown_setup(launch)
        vllm_command.read_container_command(launch, entrypoint, command)
        vllm_config.start_path_at(launch, working_dir)
