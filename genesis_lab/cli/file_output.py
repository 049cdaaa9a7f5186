"""The output of the commands that produce a file. All but the file goes to standard error."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from genesis_lab.cli.terminal import escape_controls, finding_lines
from genesis_lab.files import create_file
from genesis_lab.findings import Finding, sorted_findings

DEFAULT_MODE = 0o666


def mode_like(original: Path, *, may_run: bool) -> int:
    """Returns the mode for a copy, which stays private, and with `may_run` stays executable."""
    return original.stat().st_mode & (0o777 if may_run else 0o666) | 0o600


def moved_findings(original: Path, out: Path) -> list[Finding]:
    """Warns of an edited copy that is not beside its original."""
    if out.resolve().parent == original.resolve().parent:
        return []
    message = f"Its relative paths and .env are those beside {original}."
    return [Finding("warning", message, "Move it there.")]


def write_result(
    text: str,
    findings: Iterable[Finding],
    out: Path | None,
    mode: int = DEFAULT_MODE,
    diff: Iterable[str] = (),
) -> None:
    """Writes the text to a new file or to standard output, and prints its diff and findings."""
    if out:
        create_file(out, text, mode)
    else:
        sys.stdout.write(text)
    for line in [*map(escape_controls, diff), *finding_lines(sorted_findings(findings))]:
        print(line, file=sys.stderr)
    if out:
        print(escape_controls(f"Wrote {out}."), file=sys.stderr)


def suggest_command(arguments: Iterable[str | Path]) -> None:
    """Prints a `genesis-lab` command to run next, quoted for a shell."""
    command = shlex.join(map(str, arguments))
    print(escape_controls(f"Next: genesis-lab {command}"), file=sys.stderr)
