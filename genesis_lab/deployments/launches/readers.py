"""Reads a launch file of any kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from genesis_lab import yaml_file
from genesis_lab.deployments.file_formats import are_vllm_options, detect_format
from genesis_lab.deployments.launches import script_file, vllm_config
from genesis_lab.deployments.launches.compose_file import ComposeFile
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.launches.launchers import batch, llama_swap, powershell, systemd
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding


@dataclass(frozen=True)
class LaunchFile:
    # As `inspect --json` names it.
    kind: str
    launches: list[Launch]
    # What is wrong with the file as a whole.
    findings: list[Finding] = field(default_factory=list)
    compose: ComposeFile | None = None


def _with_configs(file: LaunchFile) -> LaunchFile:
    """Merges the file that each launch's `--config` names into its options."""
    for launch in file.launches:
        vllm_config.merge_into(launch)
    return file


def read_service(compose: ComposeFile, name: str) -> Launch:
    """Returns what one service starts, with the options of its `--config`."""
    try:
        launch = compose.launch(name)
    except InputError as error:
        raise InputError(f"service {name!r}: {error}") from None
    if "config" in launch.engine:
        working_dir = str(compose.service(name).get("working_dir") or "")
        vllm_config.start_path_at(launch, compose.variables().expand(working_dir))
        vllm_config.merge_into(launch)
    return launch


def _read_yaml(
    path: Path, environ: Mapping[str, str], assumptions: Sequence[str], text: str | None
) -> LaunchFile:
    document, duplicate_keys = (
        yaml_file.read_compose(path) if text is None else yaml_file.parse_compose(text)
    )
    if llama_swap.is_config(document):
        launches = llama_swap.read_launches(path, document, environ, assumptions)
        advice = "Keep one; the last was read."
        findings = [Finding("error", f"{path.name}, {key}.", advice) for key in duplicate_keys]
        return _with_configs(LaunchFile("llama_swap", launches, findings))
    if isinstance(document, dict) and "services" not in document:
        if document.keys() & {"arms", "engine", "study"}:
            raise InputError("it is an experiment. `genesis-lab run FILE --dry-run` checks one.")
        if are_vllm_options(document):
            return LaunchFile("vllm_config", [vllm_config.read_launch(path, text)])
    compose = ComposeFile(path, environ, assumptions, None if text is None else document)
    launches = [read_service(compose, name) for name in compose.document["services"]]
    return LaunchFile("compose", launches, compose.findings, compose)


def read_launch_file(
    path: Path, environ: Mapping[str, str], assumptions: Sequence[str] = (), text: str | None = None
) -> LaunchFile:
    """Returns what the file would start. `assumptions` are the values of `--assume`.

    With `text`, the file is read as if it held that.
    """
    match detect_format(path):
        case "yaml" | "json":
            return _read_yaml(path, environ, assumptions, text)
        case "script":
            file = LaunchFile(
                "command", script_file.read_launches(path, environ, assumptions, text)
            )
        case "systemd":
            file = LaunchFile("systemd", systemd.read_launches(path, assumptions, text))
        case "powershell":
            file = LaunchFile(
                "powershell", powershell.read_launches(path, environ, assumptions, text)
            )
        case "batch":
            file = LaunchFile("batch", batch.read_launches(path, environ, assumptions, text))
        case _:
            raise InputError(
                "it is not a compose file or a launch script, "
                "nor a systemd unit or a config of vLLM or llama-swap."
            )
    return _with_configs(file)
