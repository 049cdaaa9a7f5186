"""Reads the results that `vllm bench serve --save-result` writes."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, sorted_findings
from genesis_lab.privacy import mask_secrets

MIN_REQUESTS = 10
_LABEL_KEYS = ("model_id", "label", "date")
_METRIC_KEY = re.compile(
    r"completed|failed|num_prompts|duration|max_concurrency|total_(in|out)put_tokens"
    r"|\w+_throughput|(mean|median|p[\d.]+)_\w+_ms|spec_decode_acceptance_(length|rate)"
)


def is_result(content: Any) -> bool:
    """Returns whether a JSON value looks like a result of `vllm bench serve`."""
    return isinstance(content, dict) and any(key.endswith("_throughput") for key in content)


def _parse_metric(name: str, value: Any) -> float | None:
    """Returns the value as a number, or None if it is missing, infinite or NaN."""
    try:
        is_finite = value is not None and math.isfinite(float(value))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} is not a number.") from None
    if not is_finite:
        return None
    return float(value) if isinstance(value, str) else value


def _run_findings(run: dict[str, Any], errors: Any, prefix: str) -> Iterator[Finding]:
    completed = run.get("completed")
    failed = run.get("failed") or 0
    if not failed and completed is not None:
        failed = (run.get("num_prompts") or completed) - completed
    if failed > 0:
        first_error = next(filter(None, errors), "") if isinstance(errors, list) else ""
        last_line = mask_secrets("", str(first_error).strip().rpartition("\n")[2])[:200]
        message = f"{prefix}{failed:g} of its requests failed, which its speeds hide. {last_line}"
        yield Finding("error", message.strip(), "Inspect the server's log.")
    if completed is not None and completed < MIN_REQUESTS:
        message = f"{prefix}{completed:g} requests are too few for its percentiles."
        yield Finding("warning", message, "Raise --num-prompts.")


def inspect(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the report, with one entry of `runs` per result."""
    runs = []
    findings: list[Finding] = []
    for number, result in enumerate(results, 1):
        run: dict[str, Any] = {key: str(result[key]) for key in _LABEL_KEYS if result.get(key)}
        run |= {
            key: _parse_metric(key, value)
            for key, value in result.items()
            if _METRIC_KEY.fullmatch(key)
        }
        findings += _run_findings(run, result.get("errors"), f"Run {number}: ")
        runs.append(run)
    message = "A run is one boot, and its output is not checked."
    findings.append(Finding("note", message, "`genesis-lab run` compares settings over boots."))
    return {"kind": "vllm_bench", "runs": runs, "findings": sorted_findings(findings)}
