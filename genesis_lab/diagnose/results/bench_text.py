"""Reads the output of club-3090's `bench.sh`, and of its PowerShell port."""

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, sorted_findings
from genesis_lab.server.log_stats import COLOUR

MAX_BYTES = 4 * 2**20
# The standard deviation of the speed over its mean, above which a run is called noisy.
MAX_VARIATION = 0.05
_NUMBER = r"\d{1,9}(?:[.,]\d{1,9})?"
_KEY_VALUE = re.compile(rf"(\w{{1,20}}) ?= ?({_NUMBER})")
# On text whose white space is single spaces, so that a wrapped line reads like a whole one.
_TOKEN = re.compile(
    rf"={{5}} (?P<heading>[A-Za-z][\w -]{{0,40}}?) (?:\([^()]{{0,200}}\) )?={{5}}"
    rf"|\brun-\d+ (?P<request>(?:\w{{1,20}} ?= ?{_NUMBER}\w{{0,2}} ?)+|FAIL)"
    rf"|summary \[(?P<summary>[\w -]{{1,40}})\]"
    rf"|(?P<metric>wall_TPS|decode_TPS|TTFT) mean ?= ?(?P<mean>{_NUMBER})"
    rf"|(?P<gpu>\d\d?), \d+ %, (?P<used>\d{{1,9}}) MiB, (?P<total>\d{{1,9}}) MiB"
    rf"|Mean acceptance length: (?P<acceptance>{_NUMBER})"
)
_REPORT_KEYS = {"wall_TPS": "wall_tps", "decode_TPS": "decode_tps", "ttft": "ttft_ms"}


def _parse_number(text: str) -> float:
    """Accepts either decimal mark, since PowerShell writes that of its user's language."""
    return float(text.replace(",", "."))


@dataclass
class _Workload:
    requests: list[dict[str, float]] = field(default_factory=list)
    failed: int = 0
    printed_means: dict[str, float] = field(default_factory=dict)

    def values(self, key: str) -> list[float]:
        return [request[key] for request in self.requests if key in request]

    def summarise(self) -> dict[str, Any]:
        """Returns the counts and means. The script's own means win: they are of unrounded times."""
        summary: dict[str, Any] = {"requests": len(self.requests), "failed": self.failed}
        for key, name in _REPORT_KEYS.items():
            values = self.values(key)
            mean = round(statistics.fmean(values), 2) if values else None
            summary[name] = self.printed_means.get(key, mean)
        speeds = self.values("decode_TPS") or self.values("wall_TPS")
        has_variation = len(speeds) > 1 and any(speeds)
        variation = statistics.stdev(speeds) / statistics.fmean(speeds) if has_variation else None
        return summary | {"variation": variation and round(variation, 4)}


@dataclass
class _Run:
    workloads: dict[str, _Workload] = field(default_factory=dict)
    gpus: dict[str, dict[str, int]] = field(default_factory=dict)
    acceptance: list[float] = field(default_factory=list)


def _parse_runs(text: str) -> list[_Run]:
    """Splits the output into runs. A workload that appears again starts a new one."""
    runs = [_Run()]
    workload = None
    for match in _TOKEN.finditer(" ".join(COLOUR.sub("", text).split())):
        name = match["heading"]
        # A summary names a new workload, unless it is the first one of the current workload.
        if not name and (not workload or workload.printed_means):
            name = match["summary"]
        if name or (not workload and (match["request"] or match["metric"])):
            name = (name or "unnamed").lower()
            if name in runs[-1].workloads:
                runs.append(_Run())
            workload = runs[-1].workloads[name] = _Workload()
        if workload and match["request"] == "FAIL":
            workload.failed += 1
        elif workload and match["request"]:
            workload.requests.append(
                {key: _parse_number(value) for key, value in _KEY_VALUE.findall(match["request"])}
            )
        elif workload and match["metric"]:
            workload.printed_means[match["metric"].replace("TTFT", "ttft")] = _parse_number(
                match["mean"]
            )
        elif match["gpu"]:
            memory = {"used_mib": int(match["used"]), "total_mib": int(match["total"])}
            runs[-1].gpus[match["gpu"]] = memory
        elif match["acceptance"]:
            runs[-1].acceptance.append(_parse_number(match["acceptance"]))
    return runs


def _findings(runs: list[dict[str, Any]]) -> Iterator[Finding]:
    for number, run in enumerate(runs, 1):
        for workload in run["workloads"]:
            label = f"Run {number}, {workload['name']}"
            if workload["failed"]:
                message = f"{label}: {workload['failed']} of its requests failed."
                yield Finding("error", message, "Inspect the server's log.")
            if (workload["variation"] or 0) > MAX_VARIATION:
                message = f"{label}: the speed varies by {workload['variation']:.0%}."
                yield Finding("warning", message, "Time more requests, on an idle GPU.")
    yield Finding(
        "note",
        "A run is one boot, so it cannot tell a setting's effect from the difference between "
        "boots, and its output is not checked.",
        "An experiment with `workloads: [community]` runs the same protocol on several boots.",
    )


def inspect(text: str) -> dict[str, Any]:
    """Returns the report, with one entry of `runs` per run that measured a request."""
    runs = []
    for run in _parse_runs(text):
        workloads = [
            {"name": name, **workload.summarise()}
            for name, workload in run.workloads.items()
            if workload.requests or workload.printed_means or workload.failed
        ]
        acceptance = round(statistics.fmean(run.acceptance), 2) if run.acceptance else None
        if workloads:
            gpus = list(run.gpus.values())
            runs.append({"workloads": workloads, "gpus": gpus, "acceptance_length": acceptance})
    if not runs:
        raise InputError("it is the output of bench.sh, but stops before a measured request.")
    return {"kind": "bench", "runs": runs, "findings": sorted_findings(_findings(runs))}
