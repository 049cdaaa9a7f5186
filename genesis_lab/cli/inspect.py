"""`genesis-lab inspect`."""

import json
import os
import shlex
import statistics
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from genesis_lab.cli.arguments import AsJson
from genesis_lab.cli.terminal import finding_lines, harmless, wrapped

_TITLES = {
    "log": "a vLLM log",
    "compose": "a compose file",
    "command": "a launch script or command line",
    "environment": "an env file",
    "bench": "output of club-3090's bench.sh",
    "vllm_bench": "results of `vllm bench serve`",
    "results_csv": "a table of results",
    "model_config": "a model's config",
}
_NEXT = {
    "compose": "genesis-lab import {} --out experiment.yaml",
    "command": "genesis-lab import {} --out experiment.yaml",
    "model_config": "genesis-lab fit {} --card 24",
}


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_shown(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _facts(facts: Mapping[str, Any], without: Iterable[str] = ()) -> Iterator[str]:
    shown = {k: v for k, v in facts.items() if k not in without and v not in (None, [], {})}
    width = min(max(map(len, shown), default=0), 32)
    for key, value in shown.items():
        yield from wrapped(f"  {key:<{width}}  ", _shown(value))


def _service(service: Mapping[str, Any]) -> Iterator[str]:
    yield ""
    yield f"{service['name']}:" + ("" if service["is_vllm"] else " not vLLM")
    if service["is_vllm"]:
        keys = ("image", "ports", "patches", "original_genesis")
        yield from _facts({key: service[key] or None for key in keys} | service["engine"])
        if service["findings"]:
            yield from ("", *finding_lines(service["findings"]))


def _table(found: Mapping[str, Any]) -> Iterator[str]:
    summary = {}
    for name in found["columns"]:
        values = [row[name] for row in found["rows"] if row[name] is not None]
        numbers = [value for value in values if not isinstance(value, str)]
        if len(numbers) > len(values) / 2:
            ends = {"least": min(numbers), "median": statistics.median(numbers)}
            summary[name] = _shown(ends | {"most": max(numbers)})
        else:
            summary[name] = f"text, {len({*values})} different"
    yield f"  {len(found['rows']):,} rows"
    yield from _facts(summary)


def _body(found: dict[str, Any]) -> Iterator[str]:
    for service in found.get("services", ()):
        yield from _service(service)
    for number, run in enumerate(found.get("runs", ()), 1):
        workloads = {own["name"]: own for own in run.get("workloads", ())}
        figures = {
            n: {k: v for k, v in w.items() if v and k != "name"} for n, w in workloads.items()
        }
        yield from ("", f"Run {number}:", *_facts(figures | run, ["workloads"]))
    if "rows" in found:
        yield from _table(found)
        return
    if found["kind"] == "log":
        totals = (found["original_genesis"] or {}).get("totals")
        found = found | {"original_genesis": totals, "restart_loop": found["restart_loop"] or None}
    yield from _facts(found, ("kind", "file", "findings", "services", "runs", "error"))


def lines(path: Path, found: dict[str, Any]) -> Iterator[str]:
    parts = [[f"{path} is {_TITLES[found['kind']]}.", *_body(found)]]
    parts.append(list(finding_lines(found["findings"])))
    is_usable = any(service["is_vllm"] for service in found.get("services", [{"is_vllm": True}]))
    if found["kind"] in _NEXT and is_usable:
        parts.append(["Next: " + _NEXT[found["kind"]].format(shlex.quote(str(path)))])
    for number, part in enumerate(filter(None, parts)):
        yield from map(harmless, ["", *part] if number else part)


def inspect(
    file: Annotated[
        Path,
        typer.Argument(
            readable=False,
            help="A log, compose file, launch script, benchmark result, CSV or config.json.",
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Say what a file is, what is wrong, and what to try next. Nothing in it is run."""
    from genesis_lab.diagnose import inspection

    found = inspection.inspect(file, os.environ)
    print(json.dumps(found, indent=1) if as_json else "\n".join(lines(file, found)))
