"""Any file of a user's as plain data. `genesis-lab inspect --json` prints exactly this."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from genesis_lab import yaml_file
from genesis_lab.deployments.file_errors import prefix_errors_with
from genesis_lab.deployments.file_formats import detect_format
from genesis_lab.deployments.launches import interpolation, launch_checks, script_file, switches
from genesis_lab.deployments.launches.compose_file import ComposeFile
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.diagnose import model_config
from genesis_lab.diagnose.logs import log_summary
from genesis_lab.diagnose.results import bench_json, bench_text, results_csv
from genesis_lab.errors import InputError
from genesis_lab.files import read_text
from genesis_lab.findings import Finding, sorted_findings

MAX_JSON_BYTES = 64 * 2**20


def _documents(text: str) -> Iterator[Any]:
    """`vllm bench serve --append-result` writes several to one file."""
    decoder, rest = json.JSONDecoder(), text.strip()
    at = 0
    while at < len(rest):
        try:
            content, at = decoder.raw_decode(rest, at)
        except (ValueError, RecursionError) as error:
            raise InputError(f"it is not JSON ({error}).") from None
        yield from content if isinstance(content, list) else [content]
        while at < len(rest) and rest[at].isspace():
            at += 1


def _compose(path: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    file = ComposeFile(path, environ)
    services = list(map(launch_checks.described, file.launches()))
    if not any(service["is_vllm"] for service in services):
        file.findings.append(Finding("warning", "None of its services starts vLLM."))
    return {"kind": "compose", "services": services, "findings": sorted_findings(file.findings)}


def _json(path: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    contents = list(_documents(read_text(path, MAX_JSON_BYTES)))
    if contents and all(map(bench_json.is_result, contents)):
        return bench_json.inspect(contents)
    if len(contents) == 1 and model_config.is_config(contents[0]):
        return model_config.inspect(contents[0])
    if len(contents) == 1 and isinstance(contents[0], dict) and "services" in contents[0]:
        return _compose(path, environ)
    raise InputError("it is JSON, but neither a model's config nor a result of `vllm bench serve`.")


def _yaml(path: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    content, _ = yaml_file.read_compose(path)
    if isinstance(content, dict) and "services" not in content and {*content} & {"arms", "engine"}:
        raise InputError("it is an experiment. `genesis-lab run FILE --dry-run` checks one.")
    return _compose(path, environ)


def _environment(path: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    launch = Launch(path.name, path.parent)
    launch.add_variables(interpolation.env_file(path, environ))
    own = switches.of(launch)
    found = {"environment": launch.environment, "patches": list(own.plan.settings)}
    return {"kind": "environment", **found, "findings": sorted_findings(own.findings)}


def _inspected(path: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    match detect_format(path):
        case "json":
            return _json(path, environ)
        case "yaml":
            return _yaml(path, environ)
        case "environment":
            return _environment(path, environ)
        case "script":
            services = list(map(launch_checks.described, script_file.read(path, environ)))
            return {"kind": "command", "services": services, "findings": []}
        case "bench":
            return bench_text.inspect(read_text(path, bench_text.MAX_BYTES))
        case "table":
            return results_csv.inspect(read_text(path, results_csv.MAX_BYTES))
        case "log":
            return log_summary.inspect(path)


def inspect(path: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    with prefix_errors_with(path):
        found = _inspected(path, environ)
    # JSON has no NaN, though a flag's value may be one.
    plain: dict[str, Any] = json.loads(json.dumps(found), parse_constant=str)
    return plain
