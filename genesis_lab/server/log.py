"""Reads why a server died from its log."""

import re
import signal
from pathlib import Path

TAIL_BYTES = 2**20
MAX_CAUSE_CHARACTERS = 8000
KILLED = "the engine ended without an error of its own, as when it is killed for lack of RAM"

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
_NEXT_TRACEBACK = re.compile(r"Traceback \(most|During handling of|The above exception|Exception ")
_COMPILE = re.compile(r"compilation during inference: (\w+)")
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


def size(log: Path) -> int:
    """A server that was already running has no log here."""
    return log.stat().st_size if log.exists() else 0


def kernels_compiled(log: Path, since_bytes: int) -> list[str]:
    """Those that vLLM's JIT monitor names after that much of the log."""
    if size(log) <= since_bytes:
        return []
    with log.open("rb") as file:
        file.seek(since_bytes)
        return sorted(set(_COMPILE.findall(file.read().decode(errors="replace"))))


def _find_error(text: str) -> tuple[list[str], list[str], int] | None:
    """The prefixes and the lines of the error's log level, and its place among them."""
    lines = _OPTIONAL_IMPORT.sub("", text).splitlines()
    prefixes = [match for line in lines if (match := PREFIX.match(line))]
    # What vLLM logged as an error comes first: a failing shutdown prints tracebacks after it.
    for level in ("ERROR", None):
        own = [prefix for prefix in prefixes if prefix["level"] == level]
        lines = [prefix.string[prefix.end() :].rstrip() for prefix in own]
        for at in reversed(range(len(lines))):
            if _CAUSE.match(lines[at]) and not _ECHO.search(lines[at]):
                return [prefix[0] for prefix in own], lines, at
    return None


def fatal_error(text: str) -> tuple[str, list[str]] | None:
    """Its message's first line, and the lines that lead up to it. A warning is never one."""
    if not (found := _find_error(text)):
        return None
    _, lines, at = found
    return _message(lines, at), lines[: at + 1]


def _whole_message(prefixes: list[str], lines: list[str], at: int) -> str:
    """A message goes on in the lines that have its prefix, up to the next error."""
    if "ValidationError" in lines[at]:
        return _message(lines, at)
    parts = [lines[at]]
    for prefix, line in zip(prefixes[at + 1 :], lines[at + 1 :], strict=True):
        if not line.strip():
            continue
        is_another = _NEXT_TRACEBACK.match(line) or _CAUSE.match(line) or _ECHO.search(line)
        if is_another or prefix != prefixes[at]:
            break
        parts.append(line.strip())
    return " ".join(parts)


def cause_of_death(log: Path, exit_status: int | None) -> str:
    text = tail(log)
    if found := _find_error(text):
        return _whole_message(*found)[:MAX_CAUSE_CHARACTERS]
    if exit_status is not None and exit_status - 128 in signal.valid_signals():
        return f"killed by signal {exit_status - 128} ({signal.strsignal(exit_status - 128)})"
    if _ECHO.search(text):
        return KILLED
    return f"exit status {exit_status}, and the log names no cause"
