"""The summary that the original Genesis patcher prints before vLLM starts."""

import re
from collections.abc import Iterator
from typing import Any

from genesis_lab.findings import Finding

_ID = r"(?:PN?|G4_)\d+[A-Za-z]?"
_TOTALS = re.compile(r"Genesis Results: (\d{1,5}) applied, (\d{1,5}) skipped, (\d{1,5}) failed")
_STATE = re.compile(rf"\[Genesis\] (applied|skipped|FAILED): ({_ID}(?:/{_ID})*)(.*)")
_CONFLICT = re.compile(rf"conflict: ({_ID}) and ({_ID})")
_LACKING = re.compile(rf"({_ID}) requires '({_ID})'")


def summary(text: str) -> dict[str, Any] | None:
    """Every process and every restart prints it again. The last word on each patch counts."""
    totals, states = _TOTALS.findall(text), dict[str, str]()
    for state, ids, reason in _STATE.findall(text):
        # After a restart it finds its own edits, and calls those patches skipped.
        is_in_place = state == "skipped" and "already applied" in reason
        states |= dict.fromkeys(ids.split("/"), "applied" if is_in_place else state.lower())
    conflicts = dict.fromkeys(_CONFLICT.findall(text))
    if not (totals or states or conflicts):
        return None
    names = "applied", "skipped", "failed"
    return {
        "totals": dict(zip(names, map(int, totals[-1]), strict=True)) if totals else None,
        **{name: [id_ for id_, state in states.items() if state == name] for name in names},
        "conflicts": [list(pair) for pair in conflicts],
        "lacking": [list(pair) for pair in dict.fromkeys(_LACKING.findall(text))],
    }


def has_failed(found: dict[str, Any] | None) -> bool:
    return bool(found and (found["failed"] or (found["totals"] or {}).get("failed")))


def findings(found: dict[str, Any]) -> Iterator[Finding]:
    if has_failed(found):
        yield Finding(
            "error",
            f"The original Genesis could not apply {', '.join(found['failed']) or 'a patch'}.",
            "Switch it off. An entrypoint that stops at the first error never reaches vLLM.",
        )
    for first, second in found["conflicts"]:
        yield Finding("error", f"{first} and {second} conflict, and both are on.", "Keep one.")
    for patch, needed in found["lacking"]:
        message = f"{patch} needs {needed}, which is off."
        yield Finding("error", message, f"Switch {needed} on, or {patch} off.")
    yield Finding(
        "note",
        "It ran the original Genesis, whose `applied` does not say that a patch ever ran.",
        "`genesis-lab import COMPOSE-FILE` carries its flags over, and a run counts each patch.",
    )
