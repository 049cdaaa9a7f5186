"""Reads the YAML file that vLLM's `--config` names, as vLLM's `load_config_file` does."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from genesis_lab import yaml_file
from genesis_lab.deployments.launches import flags
from genesis_lab.deployments.launches.launch import Launch, host_path
from genesis_lab.errors import InputError
from genesis_lab.files import read_text
from genesis_lab.findings import Finding
from genesis_lab.schema import snake_case
from genesis_lab.server import options

OFFICIAL_WORKING_DIR = "/vllm-workspace"


def _load(path: Path, text: str | None) -> tuple[dict[Any, Any], list[Finding]]:
    """Returns the file's mapping, and a finding for each duplicate key."""
    # Our own loader bounds the file. vLLM's then differs from it, as in reading `off` as false.
    _, duplicates = yaml_file.read_compose(path) if text is None else yaml_file.parse_compose(text)
    try:
        document = yaml.safe_load(text or read_text(path, yaml_file.MAX_COMPOSE_BYTES))
    except (yaml.YAMLError, ValueError):
        raise InputError("it has a tag or a value that vLLM's YAML reader refuses.") from None
    if not isinstance(document, dict):
        raise InputError("it is not a mapping of options.")
    advice = "Keep one. The last counts."
    return document, [Finding("warning", f"{path.name}, {key}.", advice) for key in duplicates]


def _is_switch(name: str) -> bool:
    return options.known_options().get(name, {}).get("kind") == "switch"


def _option_words(key: str, name: str, value: Any) -> list[str]:
    """Returns the arguments that vLLM makes of one key, which sets the option `name`."""
    if value is None or value == []:
        return []
    if value is False:
        return [f"--no-{key}"] if _is_switch(name) and key == name.replace("_", "-") else []
    if value is True:
        return [f"--{key}"]
    if isinstance(value, list):
        return [f"--{key}", *map(str, value)]
    if isinstance(value, dict):
        return [f"--{key}={json.dumps(value, default=str, skipkeys=True)}"]
    return [f"--{key}={value}"]


def _read_options(
    path: Path, overridden: Collection[str], text: str | None = None
) -> tuple[dict[str, Any], list[Finding]]:
    """Returns the file's options other than those in `overridden`, and what is wrong with them."""
    document, findings = _load(path, text)
    words = []
    for key, value in document.items():
        if not re.fullmatch(r"[A-Za-z][\w.+-]*", str(key)):
            message = f"The key {str(key)[:40]!r} of {path.name} is not an option's name."
            findings.append(Finding("error", message, "Write the flag without its leading dashes."))
            continue
        ((name, _),) = flags.split_by_option([f"--{key}"])
        if name in overridden:
            continue
        words += _option_words(str(key), name, value)
        if value is False and _is_switch(snake_case(key)) and "_" in key:
            message = f"vLLM ignores `{key}: false`, and so keeps that option's default."
            findings.append(Finding("warning", message, f"Write {key.replace('_', '-')}."))
    engine, flag_findings = flags.parse_engine_args(words)
    return engine, findings + flag_findings


def read_launch(path: Path, text: str | None = None) -> Launch:
    """Returns what `vllm serve --config` would start with this file alone."""
    # vLLM does not follow a config that a config names.
    engine, findings = _read_options(path, overridden=["config"], text=text)
    return Launch("vllm", path.parent, is_vllm=True, engine=engine, findings=findings)


def start_path_at(launch: Launch, working_dir: str) -> None:
    """Makes a relative `config` start at the container's working directory, if one is given."""
    name = launch.engine.get("config")
    if working_dir and isinstance(name, str):
        launch.engine["config"] = str(PurePosixPath(working_dir, name))


def _find_file(launch: Launch, name: str) -> Path:
    """Returns the config's path on the host. Raises InputError if it is not there."""
    if launch.in_container:
        inner = str(PurePosixPath(OFFICIAL_WORKING_DIR, name))
        if not launch.is_on_host(inner):
            raise InputError("no folder of this machine is mounted there.")
        name = launch.to_host_path(inner)
    path = host_path(launch.folder, name.replace("\0", ""))
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"{path} is not here.")
    return path


def merge_into(launch: Launch) -> None:
    """Replaces the launch's `config` by the options in that file. One that is not read stays."""
    name = launch.engine.get("config")
    if not isinstance(name, str):
        return
    if not name.endswith((".yaml", ".yml")):
        message = f"vLLM refuses the config {name}, whose name must end in .yaml or .yml."
        launch.findings.append(Finding("error", message, "Rename it."))
        return
    try:
        # A flag replaces the file's whole value, even where it sets only one nested key.
        engine, findings = _read_options(_find_file(launch, name), overridden=launch.engine)
    except InputError as error:
        message = f"The config {name} could not be read: {str(error).removesuffix('.')}."
        launch.findings.append(Finding("warning", message))
        return
    del launch.engine["config"]
    launch.engine = engine | launch.engine
    launch.findings += findings
