"""Undoes what terminals, Docker and pasting do to a log."""

import contextlib
import json
import re
import textwrap
from collections import Counter

from genesis_lab.deployments.file_formats import LOG_SIGNATURE
from genesis_lab.files import normalise_text
from genesis_lab.server.log import PREFIX
from genesis_lab.server.log_figures import COLOUR

MAX_LINE_CHARS = 20_000
_TIME = r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?"
_DOCKER = re.compile(
    rf"(?:{_TIME}(?: \||(?= )|$) ?)?(?:(?P<service>[\w.-]+) +\|(?: |$))?(?:{_TIME}(?: |$))?"
)
_JOURNAL = re.compile(r"^[A-Z][a-z]{2} [ \d]\d [\d:]{8} \S+ [\w.-]+\[\d+\]: ")
_QUOTE = re.compile(r"^>(?: |$)", re.MULTILINE)
_ERROR = r"[\w.]*(?:Error|Exception): "
_INDENT_OF_ERROR = re.compile(rf"^\s+(?={_ERROR})")
_HAS_A_PREFIX = re.compile(
    r"\(\S+ pid=|\[[A-Za-z]+[\d:]|(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\b|Traceback |\s*File\b"
)
_STARTS_A_RECORD = re.compile(
    rf"{_HAS_A_PREFIX.pattern}|{_ERROR}|Module \S+ was found|\S+ exited with code"
    r"|\s*\.\.\.\s*$|.*?\berror: "
)


def _starts_a_line(line: str) -> bool:
    line = COLOUR.sub("", line[:200])
    docker = _DOCKER.match(line)
    return bool((docker and docker.end()) or _JOURNAL.match(line) or _HAS_A_PREFIX.match(line))


def _unfolded(lines: list[str]) -> list[str]:
    """A terminal cuts lines at its width, also inside a word, so that many are just that long."""
    lengths = Counter(map(len, lines))
    width = max(lengths, default=0)
    nearly = sum(lengths[width - less] for less in (1, 2, 3))
    if not 40 <= width <= 400 or lengths[width] < 3 + 2 * nearly:
        return lines
    return "".join(
        line if len(line) == width and not _starts_a_line(after) else line + "\n"
        for line, after in zip(lines, [*lines[1:], ""], strict=True)
    ).splitlines()


def _from_json(line: str) -> str:
    """Docker's own log file holds an object a line."""
    if line.startswith('{"log":'):
        with contextlib.suppress(ValueError, RecursionError):
            return str(json.loads(line)["log"]).rstrip()
    return line


def _of_vllms_service(lines: list[str]) -> list[str]:
    """Without Docker's prefixes. Of several services, the one that logs most like vLLM."""
    parts = [(m["service"], line[m.end() :]) for line in lines if (m := _DOCKER.match(line))]
    votes = Counter(service for service, rest in parts if service and LOG_SIGNATURE.search(rest))
    own = max(votes, key=votes.__getitem__, default=None)
    kept, is_own = [], True
    for service, rest in parts:
        # A line with no prefix goes on from the one above.
        is_own = service == own if service and own else is_own
        if is_own or " exited with code" in rest:
            kept.append(rest)
    return kept if own else [rest for _, rest in parts]


def _rejoined(lines: list[str]) -> list[str]:
    """One line a record, where words were wrapped on to the next."""
    records = [""]
    for line in lines:
        line, last = _INDENT_OF_ERROR.sub("", line), records[-1]
        prefix = PREFIX.match(last[:200] + " ")
        is_bare = bool(last and prefix and prefix.end() > len(last)) and not line.startswith("(")
        goes_on = last and line.strip() and not _STARTS_A_RECORD.match(line)
        if (is_bare or goes_on) and len(last) < MAX_LINE_CHARS:
            records[-1] = f"{last} {line.strip()}"
        else:
            records.append(line.rstrip()[:MAX_LINE_CHARS])
    return records[1:]


def cleaned(text: str) -> str:
    text = textwrap.dedent(_QUOTE.sub("", normalise_text(text).replace("\0", "")))
    lines = [_from_json(line) for line in text.split("\n")]
    # Colour codes count towards the width in a file that was folded, and not on a terminal.
    lines = _unfolded([COLOUR.sub("", line) for line in _unfolded(lines)])
    return "\n".join(_rejoined(_of_vllms_service([_JOURNAL.sub("", line) for line in lines])))
