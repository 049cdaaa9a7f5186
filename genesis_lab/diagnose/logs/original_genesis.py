"""Reads the summary that the original Genesis patcher prints before vLLM starts."""

import re
from collections.abc import Iterator
from typing import Any

from genesis_lab.findings import Finding

_PATCH_ID = r"(?:PN?|G4_)\d+[A-Za-z]?"
_TOTALS = re.compile(r"Genesis Results: (\d{1,5}) applied, (\d{1,5}) skipped, (\d{1,5}) failed")
_STATE = re.compile(rf"\[Genesis\] (applied|skipped|FAILED): ({_PATCH_ID}(?:/{_PATCH_ID})*)(.*)")
_CONFLICT = re.compile(rf"conflict: ({_PATCH_ID}) and ({_PATCH_ID})")
_MISSING_REQUIREMENT = re.compile(rf"({_PATCH_ID}) requires '({_PATCH_ID})'")


def parse_summary(text: str) -> dict[str, Any] | None:
    """Returns the `original_genesis` entry of the report, or None if the log has no summary.

    Every process and every restart prints it again. The last state of each patch counts.
    """
    totals = _TOTALS.findall(text)
    states: dict[str, str] = {}
    for state, ids, reason in _STATE.findall(text):
        # After a restart it finds its own edits, and calls those patches skipped.
        was_applied_before = state == "skipped" and "already applied" in reason
        states |= dict.fromkeys(ids.split("/"), "applied" if was_applied_before else state.lower())
    conflicts = dict.fromkeys(_CONFLICT.findall(text))
    if not (totals or states or conflicts):
        return None
    names = "applied", "skipped", "failed"
    return {
        "totals": dict(zip(names, map(int, totals[-1]), strict=True)) if totals else None,
        **{name: [id_ for id_, state in states.items() if state == name] for name in names},
        "conflicts": [list(pair) for pair in conflicts],
        "lacking": [list(pair) for pair in dict.fromkeys(_MISSING_REQUIREMENT.findall(text))],
    }


def has_failed(summary: dict[str, Any]) -> bool:
    """Returns whether the patcher failed to apply any patch."""
    return bool(summary["failed"] or (summary["totals"] or {}).get("failed"))


def summary_findings(summary: dict[str, Any]) -> Iterator[Finding]:
    """Yields failed patches, conflicts and missing requirements."""
    if has_failed(summary):
        yield Finding(
            "error",
            f"The original Genesis could not apply {', '.join(summary['failed']) or 'a patch'}.",
            "Switch it off. An entrypoint that stops at the first error never reaches vLLM.",
        )
    for first, second in summary["conflicts"]:
        yield Finding("error", f"{first} and {second} conflict, and both are on.", "Keep one.")
    for patch, required in summary["lacking"]:
        message = f"{patch} needs {required}, which is off."
        yield Finding("error", message, f"Switch {required} on, or {patch} off.")
    yield Finding(
        "note",
        "It ran the original Genesis, whose `applied` does not say that a patch ever ran.",
        "`genesis-lab import COMPOSE-FILE` carries its flags over, and a run counts each patch.",
    )
