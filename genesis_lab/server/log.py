"""Reads a server's log: why it died, and which kernels it compiled."""

import re
import signal
from dataclasses import dataclass
from pathlib import Path

TAIL_BYTES = 2**20
MAX_CAUSE_CHARACTERS = 8000
KILLED = "the engine ended without an error of its own, as when it is killed for lack of RAM"

# The prefix of a log line. Each part is optional, since people trim them.
PREFIX = re.compile(
    r"^(\(\S+ pid=\d+\) |\[rank\d+\]: )*((?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) )?"
    r"(\d\d-\d\d [\d:.]+ )?(\[\S+:\d+\] )?"
)
_ERROR_LINE = re.compile(
    r"[\w.]*(Error|Exception)(: .+)?$|.*\berror: .+|genesis-lab stopped .+|CUDA out of memory\. "
)
# What the outer processes report when an inner one has died of something else.
_SECONDARY_ERROR = re.compile(
    r"EngineDeadError|initialization failed|See root cause|See stack trace|CancelledError"
    r"|RuntimeError: cancelled|BrokenPipeError"
)
# vLLM prints these tracebacks and goes on.
_OPTIONAL_IMPORT = re.compile(r"was found but failed to import\nTraceback.*\n( .*\n)*.*")
_NEXT_TRACEBACK = re.compile(r"Traceback \(most|During handling of|The above exception|Exception ")
_JIT_COMPILE = re.compile(r"compilation during inference: (\w+)")
_PYDANTIC_DETAIL = re.compile(r" \[type=.*")


@dataclass(frozen=True)
class _LoggedError:
    """An error among the lines of its log level, which are split from their prefixes."""

    prefixes: list[str]
    lines: list[str]
    index: int

    @property
    def headline(self) -> str:
        """Returns the first line of the message, with the reason if it is Pydantic's."""
        first_line = self.lines[self.index]
        if "ValidationError" not in first_line:
            return first_line
        # Pydantic gives the reason on the lines below.
        next_lines = self.lines[self.index + 1 : self.index + 3]
        reasons = [line.strip() for line in next_lines if "For further" not in line]
        return _PYDANTIC_DETAIL.sub("", ": ".join([first_line.split(": ", 1)[-1], *reasons]))

    @property
    def full_message(self) -> str:
        """Returns the message, which goes on in the lines with its prefix up to the next error."""
        if "ValidationError" in self.lines[self.index]:
            return self.headline
        parts = [self.lines[self.index]]
        rest = slice(self.index + 1, None)
        for prefix, line in zip(self.prefixes[rest], self.lines[rest], strict=True):
            if not line.strip():
                continue
            is_next_error = (
                _NEXT_TRACEBACK.match(line)
                or _ERROR_LINE.match(line)
                or _SECONDARY_ERROR.search(line)
            )
            if is_next_error or prefix != self.prefixes[self.index]:
                break
            parts.append(line.strip())
        return " ".join(parts)


def tail(log: Path) -> str:
    """Returns the last MiB of the log."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        return file.read().decode(errors="replace")


def size(log: Path) -> int:
    """Returns the log's size in bytes, or 0 for an already running server, which has none here."""
    return log.stat().st_size if log.exists() else 0


def kernels_compiled(log: Path, since_bytes: int) -> list[str]:
    """Returns the kernels that vLLM's JIT monitor names after this offset in the log."""
    if size(log) <= since_bytes:
        return []
    with log.open("rb") as file:
        file.seek(since_bytes)
        return sorted(set(_JIT_COMPILE.findall(file.read().decode(errors="replace"))))


def _find_error(text: str) -> _LoggedError | None:
    """Returns the last error that is not just the consequence of another."""
    raw_lines = _OPTIONAL_IMPORT.sub("", text).splitlines()
    all_matches = [match for line in raw_lines if (match := PREFIX.match(line))]
    # What vLLM logged as an error comes first: a failing shutdown prints tracebacks after it.
    for level in ("ERROR", None):
        matches = [match for match in all_matches if match["level"] == level]
        lines = [match.string[match.end() :].rstrip() for match in matches]
        for index in reversed(range(len(lines))):
            if _ERROR_LINE.match(lines[index]) and not _SECONDARY_ERROR.search(lines[index]):
                return _LoggedError([match[0] for match in matches], lines, index)
    return None


def fatal_error(text: str) -> tuple[str, list[str]] | None:
    """Returns the fatal error's first line, and the lines up to it. A warning is never fatal."""
    error = _find_error(text)
    if error is None:
        return None
    return error.headline, error.lines[: error.index + 1]


def exit_cause(log: Path, exit_status: int | None) -> str:
    """Returns the fatal error's message, or else what the exit status says."""
    text = tail(log)
    if error := _find_error(text):
        return error.full_message[:MAX_CAUSE_CHARACTERS]
    if exit_status is not None and exit_status - 128 in signal.valid_signals():
        return f"killed by signal {exit_status - 128} ({signal.strsignal(exit_status - 128)})"
    if _SECONDARY_ERROR.search(text):
        return KILLED
    return f"exit status {exit_status}, and the log names no cause"
