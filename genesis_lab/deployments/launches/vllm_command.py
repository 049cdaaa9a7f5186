"""Finds the start of vLLM in a command, behind wrappers, shells or an image's entrypoint."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from genesis_lab.deployments.bash import evaluator, invocations, unknown
from genesis_lab.deployments.bash.context import Context
from genesis_lab.deployments.launches import flags, ways
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding

_SERVER_MODULE = re.compile(r"vllm\.entrypoints\.(openai\.api_server|cli\.main)")
_VLLM_IMAGE = re.compile(r"vllm-openai|(vllm|genesis|genesis-lab)(:|@|$)")
_VLLM_ONLY_OPTIONS = {"max_model_len", "gpu_memory_utilization", "tensor_parallel_size"}


def server_arguments(command: Sequence[str]) -> invocations.Unwrapped | None:
    """Returns what follows `vllm serve`, or None if the command does not itself start vLLM."""
    if unknown.is_unknown(command[0]) and command[1:2] == ["serve"]:
        # As in `$(which vllm) serve`.
        command = ["vllm", *command[1:]]
    program = invocations.unwrap(command, ("vllm", "python", *invocations.SHELLS))
    if program is None:
        return None
    words = program.words
    if words[:2] == ["vllm", "serve"]:
        return program._replace(words=words[2:])
    for index, word in enumerate(words[:5]):
        if _SERVER_MODULE.fullmatch(word):
            return program._replace(words=[rest for rest in words[index + 1 :] if rest != "serve"])
    return None


def read_server(launch: Launch, command: Sequence[str], variables: Mapping[str, str]) -> None:
    """Fills in `launch` from a command that `server_arguments` accepts, and its variables."""
    server = server_arguments(command)
    assert server
    merged = {**variables, **server.variables}
    launch.add_variables({name: text for name, text in merged.items() if text is not None})
    launch.set_vllm_args(server.words)


def _read_through_shells(launch: Launch, command: list[str]) -> bool:
    """Returns whether a container's command starts vLLM. If so, fills in `launch`."""

    def find_file(path: str) -> Path | None:
        on_host = launch.to_host_path(path)
        is_mounted = on_host != path or any(
            mount.source == mount.target for mount in launch.mounts if path.startswith(mount.target)
        )
        return Path(on_host) if is_mounted else None

    context = Context(lambda words: bool(server_arguments(words)), find_file, launch.assumptions)
    marks = {name: unknown.marks_for(asked) for name, asked in launch.unknown_variables.items()}
    shell = evaluator.new_shell(launch.environment | marks)
    found = []
    for end in evaluator.Evaluator(context).invoke(evaluator.Invocation(command), shell):
        for start in end.starts[-1:]:
            one = copy.copy(launch)
            one.environment, one.unknown_variables, one.findings = {}, {}, list(launch.findings)
            read_server(one, start.words, dict(start.environment))
            found.append(ways.Way(one, end.conditions, start))
    if found:
        ways.join_into(launch, found, context)
    elif any("vllm" in word for word in command):
        launch.stop_message = ways.stop_message(context)
    return bool(found)


def read_container_command(
    launch: Launch, entrypoint: list[str] | None, command: list[str]
) -> None:
    """Fills in `launch` from a container's entrypoint and command.

    None stands for the image's own entrypoint, which in the official image is `vllm serve`.
    """
    launch.in_container = True
    words = [*(entrypoint or []), *command]
    try:
        starts_vllm = bool(words) and _read_through_shells(launch, words)
    except InputError:
        # The script of a service that has nothing to do with vLLM is no reason to refuse a file.
        if any("vllm" in word for word in [*words, launch.image or ""]):
            raise
        return
    launch.entrypoint, launch.names_vllm = entrypoint, starts_vllm
    if starts_vllm:
        if entrypoint is None and "vllm/vllm-openai" in (launch.image or ""):
            message = "The image's entrypoint is `vllm serve`, and the command is added to that."
            advice = "Start the command at the model, or set an entrypoint."
            launch.findings.append(Finding("warning", message, advice))
        return
    # An entrypoint script that we cannot see most likely passes its arguments on.
    option_names = {name for name, _ in flags.split_by_option(command)}
    if not (option_names & _VLLM_ONLY_OPTIONS or _VLLM_IMAGE.search(launch.image or "")):
        return
    launch.set_vllm_args(command)
    if launch.stop_message:
        message = f"It does not start: {launch.stop_message}"
        launch.findings.append(Finding("warning", message, "Set the variables that it asks for."))
    elif entrypoint:
        launch.other_commands.append((None, tuple(entrypoint)))
        message = "Its entrypoint does not name vLLM, so only the command's flags were read."
        launch.findings.append(Finding("warning", message))
