"""Finds the start of vLLM in a command, behind wrappers, `bash -c` or an image's entrypoint."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from genesis_lab.deployments.launches import flags, shell
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.findings import Finding, join_truncated

MAX_SHELL_DEPTH = 4
_SHELLS = ("bash", "sh", "zsh", "dash")
_SERVER_MODULE = re.compile(r"vllm\.entrypoints\.(openai\.api_server|cli\.main)")
# Programs that may stand before a command and only run it.
_WRAPPERS = {"exec", "env", "nohup", "sudo", "time", "nice", "setsid", "stdbuf", "taskset"}
_WRAPPERS |= {"numactl", "uv", "uvx", "conda", "micromamba", "poetry", "pixi", "tini", "timeout"}
_VLLM_IMAGE = re.compile(r"vllm-openai|(vllm|genesis|genesis-lab)(:|@|$)")
_VLLM_ONLY_OPTIONS = {"max_model_len", "gpu_memory_utilization", "tensor_parallel_size"}
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def strip_wrappers(
    words: Sequence[str], programs: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Returns the command from the first of `programs` on, and the variables that `env` gives it.

    Both are empty if the command runs none of them.
    """
    names = [PurePosixPath(word).name for word in words]
    candidates = names if names and names[0] in _WRAPPERS else names[:1]
    for index, name in enumerate(candidates):
        if name in programs or ("python" in programs and re.fullmatch(r"python[\d.]*", name)):
            assignments = filter(None, map(_ASSIGNMENT.fullmatch, words[:index]))
            return [name, *words[index + 1 :]], {match[1]: match[2] for match in assignments}
    return [], {}


def _vllm_args(words: Sequence[str]) -> list[str] | None:
    """Returns the server's arguments, or None if the command does not start vLLM."""
    if list(words[:2]) == ["vllm", "serve"]:
        return list(words[2:])
    for index, word in enumerate(words[:5]):
        if _SERVER_MODULE.fullmatch(word):
            return [argument for argument in words[index + 1 :] if argument != "serve"]
    return None


def _inline_script(words: Sequence[str]) -> tuple[str, Sequence[str]] | None:
    """Returns the script and the arguments of `bash -c`, or None for any other command."""
    if not words or words[0] not in _SHELLS:
        return None
    for index, word in enumerate(words[:-1]):
        if re.fullmatch(r"-[a-z]*c[a-z]*", word):
            # The word after the script is its $0.
            return words[index + 1], words[index + 3 :]
    return None


def script_findings(script: shell.Script, launch: Launch) -> Iterator[Finding]:
    """Yields the ways in which reading the script may differ from running it."""
    if script.has_syntax_error:
        yield Finding("warning", "Part of the script is not valid shell, so it may be misread.")
    launch_repr = str([launch.engine, launch.environment, launch.mounts, launch.image])
    if unevaluated := [text[:40] for text in script.unevaluated if repr(text)[1:-1] in launch_repr]:
        message = f"Only running it would give {join_truncated(unevaluated)}, which stays text."
        yield Finding("warning", message, "Write the value in its place.")
    if script.set_in_branches:
        names = join_truncated(script.set_in_branches)
        yield Finding("note", f"It sets {names} under a condition. The first value counts.")
    if script.variables.missing:
        names = join_truncated(f"${name}" for name in script.variables.missing)
        yield Finding("note", f"{names} had no value here, and so read as empty.")


def read_command(
    launch: Launch, command: Sequence[str], environ: Mapping[str, str], depth: int = 0
) -> bool:
    """Returns whether the command starts vLLM, itself or by `bash -c`. If so, fills in `launch`."""
    words, variables = strip_wrappers(command, ("vllm", "python", *_SHELLS))
    vllm_args = _vllm_args(words)
    if vllm_args is not None:
        launch.add_variables(variables)
        launch.set_vllm_args(vllm_args)
        return True
    inline_script = _inline_script(words)
    if inline_script is None or depth == MAX_SHELL_DEPTH:
        return False
    text, arguments = inline_script
    script = shell.Script(text, {**environ, **variables}, arguments)
    for inner in reversed(script.commands):
        inner_environ = {**environ, **variables, **inner.environment}
        if read_command(launch, inner.words, inner_environ, depth + 1):
            launch.add_variables(variables | inner.environment)
            launch.other_commands += script.commands_except(inner)
            launch.findings += script_findings(script, launch)
            return True
    return False


def read_container_command(
    launch: Launch, entrypoint: list[str] | None, command: list[str]
) -> None:
    """Fills in `launch` from a container's entrypoint and command.

    None stands for the image's own entrypoint, which in the official image is `vllm serve`.
    """
    launch.in_container = True
    if read_command(launch, [*(entrypoint or []), *command], launch.environment):
        if entrypoint is None and "vllm/vllm-openai" in (launch.image or ""):
            message = "The image's entrypoint is `vllm serve`, and the command is added to that."
            advice = "Start the command at the model, or set an entrypoint."
            launch.findings.append(Finding("warning", message, advice))
        return
    # An entrypoint script that we cannot see most likely passes its arguments on.
    option_names = {name for name, _ in flags.split_by_option(command)}
    if option_names & _VLLM_ONLY_OPTIONS or _VLLM_IMAGE.search(launch.image or ""):
        launch.set_vllm_args(command)
        if entrypoint:
            launch.other_commands.append(entrypoint)
            message = "Its entrypoint does not name vLLM, so only the command's flags were read."
            launch.findings.append(Finding("warning", message))
