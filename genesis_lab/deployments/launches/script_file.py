"""Finds the starts of vLLM in a launch script or a pasted command line, including `docker run`."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from genesis_lab.deployments.bash import evaluator, invocations
from genesis_lab.deployments.bash.context import Context
from genesis_lab.deployments.bash.state import Start, State, Variable
from genesis_lab.deployments.bash.words import MAX_WORDS
from genesis_lab.deployments.launches import docker_run, vllm_command, ways
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.limits import MAX_SCRIPT_BYTES
from genesis_lab.errors import InputError
from genesis_lab.files import read_text
from genesis_lab.server.log_stats import COLOUR

MAX_SERVERS = 100


def _docker_run(words: Sequence[str]) -> invocations.Unwrapped | None:
    docker = invocations.unwrap(words, ("docker", "podman"))
    is_run = docker and "run" in docker.words[1:3] and "compose" not in docker.words[1:2]
    return docker if is_run else None


def _find_file(path: str) -> Path | None:
    # A virtual environment's variables belong to that install, and not to the launch.
    return None if path.endswith("/bin/activate") else Path(path)


def _new_context(assumptions: Sequence[str]) -> Context:
    def is_start(words: Sequence[str]) -> bool:
        return bool(_docker_run(words) or vllm_command.server_arguments(words))

    return Context(is_start, _find_file, assumptions)


def _new_shell(folder: Path, environ: Mapping[str, str]) -> State:
    shell = evaluator.new_shell(environ)
    shell.variables["PWD"] = Variable(str(folder.absolute()))
    return shell


def _read_start(blank: Launch, start: Start) -> Launch:
    launch = copy.deepcopy(blank)
    environment = dict(start.environment)
    if docker := _docker_run(start.words):
        variables = {name: text for name, text in docker.variables.items() if text is not None}
        docker_run.read_command(launch, docker.words, environment | variables)
    else:
        own = {name: text for name, text in environment.items() if name in start.own_names}
        vllm_command.read_server(launch, start.words, own)
    return launch


def _ways_by_server(blank: Launch, ends: Sequence[State]) -> list[list[ways.Way]]:
    """Returns, for the first server of a script, its second and so on, the ways that start it."""
    starts = dict.fromkeys(start for end in ends for start in end.starts)
    if len(starts) > MAX_SERVERS:
        raise InputError(f"it starts over {MAX_SERVERS} servers.")
    launches = {start: _read_start(blank, start) for start in starts}
    by_server: dict[int, list[ways.Way]] = {}
    for end in ends:
        servers = (start for start in end.starts if launches[start].is_vllm)
        for number, start in enumerate(servers):
            by_server.setdefault(number, []).append(
                ways.Way(launches[start], end.conditions, start)
            )
    return list(by_server.values())


def read_command(
    launch: Launch, words: Sequence[str], variables: Mapping[str, str], environ: Mapping[str, str]
) -> None:
    """Fills in `launch` from one command, be it `vllm serve`, `docker run` or a shell.

    `variables` are those that the file sets for it, and `environ` the user's own.
    """
    if not words:
        return
    if len(words) > MAX_WORDS:
        raise InputError(f"a command has over {MAX_WORDS:,} words.")
    context = _new_context(launch.assumptions)
    shell = _new_shell(launch.folder, environ)
    shell.variables |= {name: Variable(text, frozenset("x")) for name, text in variables.items()}
    ends = evaluator.Evaluator(context).invoke(evaluator.Invocation(list(words)), shell)
    if servers := _ways_by_server(launch, ends):
        ways.join_into(launch, servers[-1], context)
    else:
        launch.add_variables(variables)


def read_script(path: Path, text: str | None = None) -> str:
    """Returns a script's text, or this one, without the colours of a copy from a terminal."""
    return COLOUR.sub("", read_text(path, MAX_SCRIPT_BYTES) if text is None else text)


def without_traces_of_pasting(text: str) -> str:
    """Removes a prompt, and spaces after the backslash that continues a line."""
    text = re.sub(r"\A\s*\$ ", "", text)
    return re.sub(r"\\[ \t]+\n", "\\\n", text)


def read_launches(
    path: Path, environ: Mapping[str, str], assumptions: Sequence[str] = (), text: str | None = None
) -> list[Launch]:
    """Returns one launch per start of vLLM, and raises InputError if there is none."""
    context = _new_context(assumptions)
    own_path = str(path.absolute())
    script = without_traces_of_pasting(read_script(path, text))
    call = invocations.ShellCall(script, own_path, [own_path], frozenset())
    ends = evaluator.Evaluator(context).start_shell(call, _new_shell(path.parent, environ))
    launches: list[Launch] = []
    for server_ways in _ways_by_server(Launch("vllm", path.parent, assumptions), ends):
        launch = Launch("vllm", path.parent)
        ways.join_into(launch, server_ways, context)
        if launch.name in (earlier.name for earlier in launches):
            launch.name = f"{launch.name}-{len(launches) + 1}"
        launches.append(launch)
    if not launches:
        stop_message = ways.stop_message(context) if "vllm" in script else None
        raise InputError(
            stop_message or "it has no `vllm serve` command, and no `docker run` of a vLLM image."
        )
    return launches
