"""The starts of vLLM in a launch script or a pasted command line, `docker run` among them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from genesis_lab.deployments.launches import interpolation, shell
from genesis_lab.deployments.launches import launch as launches
from genesis_lab.deployments.launches.launch import Launch, Mount
from genesis_lab.errors import InputError
from genesis_lab.files import read_text
from genesis_lab.findings import Finding

MAX_SERVERS = 100
# Every other option of `docker run` takes a value.
_SWITCHES = {"--rm", "--detach", "--interactive", "--tty", "--privileged", "--init", "--read-only"}
_SWITCHES |= {"--publish-all", "--no-healthcheck", "--oom-kill-disable", "--quiet", "--replace"}
_SHORT = {"-e": "--env", "-v": "--volume", "-p": "--publish"}


def _docker_options(words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The options with their values, and then the image and its command."""
    found, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        flag, is_joined, value = rest.pop(0).partition("=")
        if flag[:2] in _SHORT and len(flag) > 2:
            flag, value = flag[:2], flag[2:] + is_joined + value
        elif not (is_joined or flag in _SWITCHES or set(flag[1:]) <= set("ditPq")) and rest:
            value = rest.pop(0)
        found.append((_SHORT.get(flag, flag), value))
    return found, rest


def _long_mount(text: str) -> Mount:
    keys = {key: value for key, _, value in (part.partition("=") for part in text.split(","))}
    target = keys.get("target") or keys.get("dst") or keys.get("destination", "")
    read_only = keys.get("readonly", keys.get("ro", "false")) not in ("false", "0")
    return Mount(keys.get("source") or keys.get("src", ""), target, read_only)


def _docker_run(launch: Launch, words: Sequence[str], known: Mapping[str, str]) -> None:
    given, rest = _docker_options(words[words.index("run") + 1 :])
    entrypoint = None
    for flag, value in sorted(given, key=lambda option: option[0] != "--env-file"):
        name, is_set, text = value.partition("=")
        if flag == "--env":
            launch.add_variables({name: text if is_set else known.get(name)})
        elif flag == "--env-file" and (launch.folder / value).is_file():
            launch.add_variables(interpolation.env_file(launch.folder / value, {}))
        elif flag == "--env-file":
            launch.findings.append(Finding("warning", f"The env file {value} is not here."))
        elif flag in ("--volume", "--mount"):
            launch.mounts.append((launches.mount_of if flag == "--volume" else _long_mount)(value))
        elif flag == "--publish":
            launch.ports.append(value)
        elif flag == "--name":
            launch.name = value
        elif flag == "--entrypoint":
            entrypoint = [value] if value else []
    if rest:
        launch.image = rest[0]
        launches.in_a_container(launch, entrypoint, rest[1:])


def read(path: Path, environ: Mapping[str, str]) -> list[Launch]:
    text = read_text(path, shell.MAX_BYTES)
    script = shell.Script(text, environ)
    found: list[Launch] = []
    for command in script.commands:
        launch = Launch(f"vllm-{len(found) + 1}" if found else "vllm", path.parent)
        words, variables = launches.unwrapped(command.words, ("docker", "podman"))
        known = {**environ, **command.environment, **variables}
        if "run" in words[1:3] and "compose" not in words[1:2]:
            _docker_run(launch, words, known)
        else:
            launch.add_variables(command.environment)
            launches.follow(launch, command.words, known)
        if launch.is_vllm:
            launch.steps += [step.words for step in script.commands if step is not command]
            launch.findings += launches.script_findings(script, launch)
            found.append(launch)
        if len(found) > MAX_SERVERS:
            raise InputError(f"it starts over {MAX_SERVERS} servers.")
    if not found:
        raise InputError("it has no `vllm serve` command, and no `docker run` of a vLLM image.")
    return found
