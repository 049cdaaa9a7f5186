"""A finding says what is wrong with a user's file, and what to try next."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Level = Literal["error", "warning", "note"]
LEVELS: tuple[Level, ...] = ("error", "warning", "note")
VLLM_VERSION = "0.35.0"


class Finding(NamedTuple):
    level: Level
    message: str
    advice: str = ""


def sorted_findings(findings: Iterable[Finding]) -> list[dict[str, str]]:
    """Returns the findings as dicts, without duplicates, and the most severe first."""
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: LEVELS.index(finding.level))
    return [finding._asdict() for finding in ordered]


def join_truncated(names: Iterable[str], limit: int = 8) -> str:
    """Joins the distinct names with commas. Those beyond `limit` become "and N more"."""
    distinct = list(dict.fromkeys(names))
    shown = ", ".join(distinct[:limit])
    return f"{shown} and {len(distinct) - limit} more" if len(distinct) > limit else shown
