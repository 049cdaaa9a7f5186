"""Finds the starts of vLLM in a launch script or a pasted command line, including `docker run`."""

from collections.abc import Mapping
from pathlib import Path

from genesis_lab.deployments.launches import docker_run, shell, vllm_command
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.errors import InputError
from genesis_lab.files import read_text

MAX_SERVERS = 100


def read_launches(path: Path, environ: Mapping[str, str]) -> list[Launch]:
    """Returns one launch per start of vLLM, and raises InputError if there is none."""
    script = shell.Script(read_text(path, shell.MAX_BYTES), environ)
    launches: list[Launch] = []
    for command in script.commands:
        launch = Launch(f"vllm-{len(launches) + 1}" if launches else "vllm", path.parent)
        docker_words, variables = vllm_command.strip_wrappers(command.words, ("docker", "podman"))
        command_environ = {**environ, **command.environment, **variables}
        if "run" in docker_words[1:3] and "compose" not in docker_words[1:2]:
            docker_run.read_command(launch, docker_words, command_environ)
        else:
            launch.add_variables(command.environment)
            vllm_command.read_command(launch, command.words, command_environ)
        if launch.is_vllm:
            launch.other_commands += script.commands_except(command)
            launch.findings += vllm_command.script_findings(script, launch)
            launches.append(launch)
        if len(launches) > MAX_SERVERS:
            raise InputError(f"it starts over {MAX_SERVERS} servers.")
    if not launches:
        raise InputError("it has no `vllm serve` command, and no `docker run` of a vLLM image.")
    return launches
