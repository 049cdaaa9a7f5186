"""Plain text for a terminal. Nothing in it is read as markup."""

import re
import shlex
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from genesis_lab.files import write_new
from genesis_lab.findings import Finding, sorted_findings
from genesis_lab.report.literal import single_line

WIDTH = 100


def say(text: str, bullet: str = "") -> None:
    wrapper = textwrap.TextWrapper(
        WIDTH, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False
    )
    print(wrapper.fill(single_line(text)))


def columns(rows: Iterable[Sequence[str]]) -> None:
    cells = [list(map(single_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def harmless(line: str) -> str:
    """A name in a user's file must not move the terminal's cursor, or start a line of its own."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)


def wrapped(lead: str, text: str) -> list[str]:
    indents = {"initial_indent": lead, "subsequent_indent": " " * len(lead)}
    whole = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(harmless(text), WIDTH, **indents, **whole)  # type: ignore[arg-type]


def finding_lines(findings: Iterable[Mapping[str, str]]) -> Iterator[str]:
    for finding in findings:
        yield from wrapped(f"{finding['level'] + ':':<9}", finding["message"])
        yield from wrapped(" " * 9 + "Try: ", finding["advice"])


def deliver(text: str, findings: Iterable[Finding], out: Path | None, mode: int = 0o666) -> None:
    """A new file, or standard output. What is said about it goes to standard error."""
    if out:
        write_new(out, text, mode)
    else:
        sys.stdout.write(text)
    for line in (*finding_lines(sorted_findings(findings)), *([f"Wrote {out}."] if out else [])):
        print(harmless(line), file=sys.stderr)


def suggest(*commands: Iterable[object]) -> None:
    for words in commands:
        print(harmless(f"Next: genesis-lab {shlex.join(map(str, words))}"), file=sys.stderr)
