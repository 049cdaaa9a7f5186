"""Reads why a server died from its log."""

import re
import signal
from pathlib import Path

TAIL_BYTES = 2**20

# People trim any of its parts.
PREFIX = re.compile(
    r"^(\(\S+ pid=\d+\) |\[rank\d+\]: )*((?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) )?"
    r"(\d\d-\d\d [\d:.]+ )?(\[\S+:\d+\] )?"
)
_CAUSE = re.compile(
    r"[\w.]*(Error|Exception)(: .+)?$|.*\berror: .+|genesis-lab stopped .+|CUDA out of memory\. "
)
# What the outer processes report when an inner one has died of something else.
_ECHO = re.compile(
    r"EngineDeadError|initialization failed|See root cause|See stack trace|CancelledError"
    r"|RuntimeError: cancelled|BrokenPipeError"
)
# vLLM prints these tracebacks and goes on.
_OPTIONAL_IMPORT = re.compile(r"was found but failed to import\nTraceback.*\n( .*\n)*.*")
_PYDANTIC_DETAIL = re.compile(r" \[type=.*")


def _message(lines: list[str], at: int) -> str:
    if "ValidationError" not in lines[at]:
        return lines[at]
    # Pydantic gives the reason on the lines below.
    reasons = [line.strip() for line in lines[at + 1 : at + 3] if "For further" not in line]
    return _PYDANTIC_DETAIL.sub("", ": ".join([lines[at].split(": ", 1)[-1], *reasons]))


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        return file.read().decode(errors="replace")


def fatal_error(text: str) -> tuple[str, list[str]] | None:
    """Its message, and the lines that lead up to it. A warning is never one."""
    lines = _OPTIONAL_IMPORT.sub("", text).splitlines()
    prefixes = [match for line in lines if (match := PREFIX.match(line))]
    # What vLLM logged as an error comes first: a failing shutdown prints tracebacks after it.
    for level in ("ERROR", None):
        lines = [p.string[p.end() :].rstrip() for p in prefixes if p["level"] == level]
        for at in reversed(range(len(lines))):
            if _CAUSE.match(lines[at]) and not _ECHO.search(lines[at]):
                return _message(lines, at), lines[: at + 1]
    return None


def cause_of_death(log: Path, exit_status: int | None) -> str:
    text = tail(log)
    if error := fatal_error(text):
        return error[0][:600]
    if exit_status is not None and exit_status - 128 in signal.valid_signals():
        return f"killed by signal {exit_status - 128} ({signal.strsignal(exit_status - 128)})"
    if _ECHO.search(text):
        return "the engine ended without an error of its own, as when it is killed for lack of RAM"
    return f"exit status {exit_status}, and the log names no cause"
