"""What is wrong with a file, and what to try next."""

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
    """As plain data: each once, and the gravest first."""
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: LEVELS.index(finding.level))
    return [finding._asdict() for finding in ordered]


def listing(names: Iterable[str], most: int = 8) -> str:
    each = list(dict.fromkeys(names))
    return ", ".join(each[:most]) + (f" and {len(each) - most} more" if len(each) > most else "")
