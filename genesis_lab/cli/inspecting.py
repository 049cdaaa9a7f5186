"""What `inspect`, `import` and `export` say."""

import re
import shlex
import statistics
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from genesis_lab.files import write_new
from genesis_lab.findings import Finding, sorted_findings

WIDTH = 100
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
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def harmless(line: str) -> str:
    """A name in a user's file must not move the terminal's cursor, or start a line of its own."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_shown(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _wrapped(lead: str, text: str) -> list[str]:
    indents = {"initial_indent": lead, "subsequent_indent": " " * len(lead)}
    whole = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(harmless(text), WIDTH, **indents, **whole)  # type: ignore[arg-type]


def _facts(facts: Mapping[str, Any], without: Iterable[str] = ()) -> Iterator[str]:
    shown = {k: v for k, v in facts.items() if k not in without and v not in (None, [], {})}
    width = min(max(map(len, shown), default=0), 32)
    for key, value in shown.items():
        yield from _wrapped(f"  {key:<{width}}  ", _shown(value))


def finding_lines(findings: Iterable[Mapping[str, str]]) -> Iterator[str]:
    for finding in findings:
        yield from _wrapped(f"{finding['level'] + ':':<9}", finding["message"])
        yield from _wrapped(" " * 9 + "Try: ", finding["advice"])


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


def deliver(text: str, findings: Iterable[Finding], out: Path | None, mode: int = 0o666) -> None:
    """A new file, or standard output. What is said about it goes to standard error."""
    if out:
        write_new(out, text, mode)
    else:
        sys.stdout.write(text)
    for line in (*finding_lines(sorted_findings(findings)), *([f"Wrote {out}."] if out else [])):
        print(harmless(line), file=sys.stderr)


def suggest(*commands: Iterable[object]) -> None:
    for words in commands:
        print(harmless(f"Next: genesis-lab {shlex.join(map(str, words))}"), file=sys.stderr)
