"""Exports an arm in the format that the user starts vLLM from."""

import codecs
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from genesis_lab import yaml_file
from genesis_lab.deployments.porting import (
    export_shell,
    origin,
    settings,
    winner,
    yaml_text,
)
from genesis_lab.deployments.porting.compose.export import export_compose
from genesis_lab.deployments.porting.diff import diff_lines
from genesis_lab.deployments.porting.in_place.export import (
    export_in_place,
    is_the_arm,
    unchanged_findings,
)
from genesis_lab.deployments.porting.target import NoEditError
from genesis_lab.errors import InputError
from genesis_lab.files import decode_text, read_bytes
from genesis_lab.findings import Finding


class Export(NamedTuple):
    text: str
    # What the user should know about it.
    findings: list[Finding]
    # Against the user's file, if it is an edit of one.
    diff: list[str]


def _text_as_saved(path: Path) -> str:
    return decode_text(read_bytes(path, yaml_file.MAX_COMPOSE_BYTES))


def _with_needed_bom(path: Path, text: str) -> str:
    """Windows PowerShell reads a script without a BOM in a legacy code page."""
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    had_bom = read_bytes(path, yaml_file.MAX_COMPOSE_BYTES).startswith(marks)
    is_needed = had_bom and path.suffix.lower() == ".ps1" and not text.isascii()
    return f"\ufeff{text}" if is_needed else text


def _as_edit_of(user_launch: origin.Origin, text: str, findings: list[Finding]) -> Export:
    """Gives the text the line ends of the file that it was made from, and compares the two."""
    original = _text_as_saved(user_launch.path)
    diff = diff_lines(original, text.removeprefix("\ufeff"), user_launch.path.name, "exported")
    # One stray CRLF must not spread through a script, since bash fails on them.
    max_strays = 0 if user_launch.compose else original.count("\n") // 2
    has_crlf = original.count("\r\n") > max_strays
    return Export(text.replace("\n", "\r\n") if has_crlf else text, findings, diff)


def _export_same(
    merged: settings.ExportSettings,
    user_launch: origin.Origin,
    image: str | None,
    environ: Mapping[str, str],
    header: str,
) -> Export:
    """Returns the user's file with the fewest edits, or a command if no edit gives the arm."""
    path = user_launch.path
    if image and not user_launch.launch.in_container:
        raise InputError(f"--image is for a container, and {path} starts none.")
    if is_the_arm(merged, user_launch, image):
        findings = [*merged.findings, *unchanged_findings(user_launch.launch)]
        return Export(_with_needed_bom(path, _text_as_saved(path)), findings, diff=[])
    try:
        if user_launch.compose:
            text, findings = export_compose(merged, user_launch, image, environ)
            text = header + text
        else:
            text, findings = export_in_place(merged, user_launch, image, environ)
    except NoEditError as error:
        text = export_shell.format_command(merged, user_launch)
        message = (
            f"No edit of {path.name} gives the arm, so this is a `vllm serve` line "
            f"for a shell. The file would differ in {error.names}."
        )
        warning = Finding("warning", message, "Run it, or carry its settings over by hand.")
        return Export(header + text, [*merged.findings, warning], diff=[])
    return _as_edit_of(user_launch, _with_needed_bom(path, text), merged.findings + findings)


def export_arm(
    source: str,
    output_format: str,
    environ: Mapping[str, str],
    *,
    arm: str | None = None,
    into: Path | None = None,
    service: str | None = None,
    image: str | None = None,
    assumptions: Sequence[str] = (),
) -> Export:
    """Returns the arm as a file.

    `source` is a run folder or an experiment. `into` is the user's launch file.
    """
    if service and not into:
        raise InputError("--service picks from the file that --into names.")
    if image and output_format not in ("compose", "same"):
        raise InputError("--image is for --format compose or same.")
    if output_format == "same" and not into:
        raise InputError("--format same edits a copy of your file. Name that with --into.")
    best = winner.choose(source, arm)
    container = best.spec.container
    if container and container.compose and not into:
        into = Path(container.compose).expanduser()
        service = container.service
    user_launch = origin.read_origin(into, service, environ, assumptions) if into else None
    merged = settings.apply_winner(best, user_launch)
    header = yaml_text.format_comment(
        [f"Exported by genesis-lab from {Path(source).name}: {best.arm}."]
    )
    if output_format == "same" and user_launch:
        return _export_same(merged, user_launch, image, environ, header)
    if output_format == "compose":
        text, findings = export_compose(merged, user_launch, image, environ)
        merged.findings += findings
        if user_launch and user_launch.compose:
            return _as_edit_of(user_launch, header + text, merged.findings)
    elif output_format == "env":
        text = export_shell.format_env_file(merged, user_launch)
    else:
        text = export_shell.format_command(merged, user_launch)
    return Export(header + text, merged.findings, diff=[])
