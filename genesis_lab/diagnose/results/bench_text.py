"""The output of club-3090's `bench.sh`, and of its PowerShell port."""

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, sorted_findings
from genesis_lab.server.log_figures import COLOUR

MAX_BYTES = 4 * 2**20
NOISY = 0.05
_NUMBER = r"\d{1,9}(?:[.,]\d{1,9})?"
_PAIR = re.compile(rf"(\w{{1,20}}) ?= ?({_NUMBER})")
# On text whose white space is single spaces, so that a wrapped line reads like a whole one.
_PART = re.compile(
    rf"={{5}} (?P<heading>[A-Za-z][\w -]{{0,40}}?) (?:\([^()]{{0,200}}\) )?={{5}}"
    rf"|\brun-\d+ (?P<request>(?:\w{{1,20}} ?= ?{_NUMBER}\w{{0,2}} ?)+|FAIL)"
    rf"|summary \[(?P<summary>[\w -]{{1,40}})\]"
    rf"|(?P<metric>wall_TPS|decode_TPS|TTFT) mean ?= ?(?P<mean>{_NUMBER})"
    rf"|(?P<gpu>\d\d?), \d+ %, (?P<used>\d{{1,9}}) MiB, (?P<total>\d{{1,9}}) MiB"
    rf"|Mean acceptance length: (?P<acceptance>{_NUMBER})"
)
_METRICS = {"wall_TPS": "wall_tps", "decode_TPS": "decode_tps", "ttft": "ttft_ms"}


def _number(text: str) -> float:
    """PowerShell writes the decimal mark of its user's language."""
    return float(text.replace(",", "."))


@dataclass
class _Workload:
    requests: list[dict[str, float]] = field(default_factory=list)
    failed: int = 0
    printed: dict[str, float] = field(default_factory=dict)

    def values(self, key: str) -> list[float]:
        return [request[key] for request in self.requests if key in request]

    def figures(self) -> dict[str, Any]:
        """The script's own means, which are of unrounded times, or else ours."""
        found: dict[str, Any] = {"requests": len(self.requests), "failed": self.failed}
        for key, name in _METRICS.items():
            own = round(statistics.fmean(values), 2) if (values := self.values(key)) else None
            found[name] = self.printed.get(key, own)
        speeds = self.values("decode_TPS") or self.values("wall_TPS")
        has_spread = len(speeds) > 1 and any(speeds)
        spread = statistics.stdev(speeds) / statistics.fmean(speeds) if has_spread else None
        return found | {"variation": spread and round(spread, 4)}


@dataclass
class _Run:
    workloads: dict[str, _Workload] = field(default_factory=dict)
    gpus: dict[str, dict[str, int]] = field(default_factory=dict)
    acceptance: list[float] = field(default_factory=list)


def _runs(text: str) -> list[_Run]:
    runs, workload = [_Run()], None
    for part in _PART.finditer(" ".join(COLOUR.sub("", text).split())):
        name = part["heading"] or (part["summary"] if not workload or workload.printed else None)
        if name or (not workload and (part["request"] or part["metric"])):
            name = (name or "unnamed").lower()
            runs += [_Run()] if name in runs[-1].workloads else []
            workload = runs[-1].workloads[name] = _Workload()
        if workload and part["request"] == "FAIL":
            workload.failed += 1
        elif workload and part["request"]:
            workload.requests.append({k: _number(v) for k, v in _PAIR.findall(part["request"])})
        elif workload and part["metric"]:
            workload.printed[part["metric"].replace("TTFT", "ttft")] = _number(part["mean"])
        elif part["gpu"]:
            memory = {"used_mib": int(part["used"]), "total_mib": int(part["total"])}
            runs[-1].gpus[part["gpu"]] = memory
        elif part["acceptance"]:
            runs[-1].acceptance.append(_number(part["acceptance"]))
    return runs


def _findings(runs: list[dict[str, Any]]) -> Iterator[Finding]:
    for number, run in enumerate(runs, 1):
        for workload in run["workloads"]:
            place = f"Run {number}, {workload['name']}"
            if workload["failed"]:
                message = f"{place}: {workload['failed']} of its requests failed."
                yield Finding("error", message, "Inspect the server's log.")
            if (workload["variation"] or 0) > NOISY:
                message = f"{place}: the speed varies by {workload['variation']:.0%}."
                yield Finding("warning", message, "Time more requests, on an idle card.")
    yield Finding(
        "note",
        "A run is one boot, so it cannot tell a setting's effect from the difference between "
        "boots, and its output is not checked.",
        "An experiment with `workloads: [community]` runs the same protocol on several boots.",
    )


def inspect(text: str) -> dict[str, Any]:
    runs = []
    for run in _runs(text):
        timed = {n: w for n, w in run.workloads.items() if w.requests or w.printed or w.failed}
        acceptance = round(statistics.fmean(run.acceptance), 2) if run.acceptance else None
        if workloads := [{"name": name, **own.figures()} for name, own in timed.items()]:
            gpus = list(run.gpus.values())
            runs.append({"workloads": workloads, "gpus": gpus, "acceptance_length": acceptance})
    if not runs:
        raise InputError("it is the output of bench.sh, but stops before a measured request.")
    return {"kind": "bench", "runs": runs, "findings": sorted_findings(_findings(runs))}
