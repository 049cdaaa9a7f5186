"""The results that `vllm bench serve --save-result` writes."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, sorted_findings
from genesis_lab.privacy import masked

FEW_REQUESTS = 10
_LABELS = ("model_id", "label", "date")
_FIGURES = re.compile(
    r"completed|failed|num_prompts|duration|max_concurrency|total_(in|out)put_tokens"
    r"|\w+_throughput|(mean|median|p[\d.]+)_\w+_ms|spec_decode_acceptance_(length|rate)"
)


def is_result(content: Any) -> bool:
    return isinstance(content, dict) and any(key.endswith("_throughput") for key in content)


def _figure(name: str, value: Any) -> float | None:
    try:
        is_usable = value is not None and math.isfinite(float(value))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} is not a number.") from None
    return (float(value) if isinstance(value, str) else value) if is_usable else None


def _findings(run: dict[str, Any], errors: Any, place: str) -> Iterator[Finding]:
    done = run.get("completed")
    failed = run.get("failed") or (done is not None and (run.get("num_prompts") or done) - done)
    if failed > 0:
        first = next(filter(None, errors), "") if isinstance(errors, list) else ""
        last_line = masked("", str(first).strip().rpartition("\n")[2])[:200]
        message = f"{place}{failed:g} of its requests failed, which its speeds hide. {last_line}"
        yield Finding("error", message.strip(), "Inspect the server's log.")
    if done is not None and done < FEW_REQUESTS:
        message = f"{place}{done:g} requests are too few for its percentiles."
        yield Finding("warning", message, "Raise --num-prompts.")


def inspect(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    runs, findings = [], list[Finding]()
    for number, result in enumerate(results, 1):
        run: dict[str, Any] = {key: str(result[key]) for key in _LABELS if result.get(key)}
        run |= {k: _figure(k, value) for k, value in result.items() if _FIGURES.fullmatch(k)}
        findings += _findings(run, result.get("errors"), f"Run {number}: ")
        runs.append(run)
    message = "A run is one boot, and its output is not checked."
    findings.append(Finding("note", message, "`genesis-lab run` compares settings over boots."))
    return {"kind": "vllm_bench", "runs": runs, "findings": sorted_findings(findings)}
