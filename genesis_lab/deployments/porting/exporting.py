"""A winning arm, written back out in the form that the user starts it in."""

from collections.abc import Mapping
from pathlib import Path

from genesis_lab.deployments.porting import (
    export_compose,
    export_shell,
    origin,
    settings,
    winner,
    yaml_text,
)
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding


def export_arm(
    source: str,
    form: str,
    environ: Mapping[str, str],
    *,
    arm: str | None = None,
    into: Path | None = None,
    service: str | None = None,
    image: str | None = None,
) -> tuple[str, list[Finding]]:
    """The text, and what the user should know about it."""
    if service and not into:
        raise InputError("--service picks from the file that --into names.")
    if image and form != "compose":
        raise InputError("--image is for --format compose.")
    best = winner.choose(source, arm)
    container = best.spec.container
    if container and container.compose and not into:
        into, service = Path(container.compose).expanduser(), container.service
    theirs = origin.read(into, service, environ) if into else None
    chosen = settings.of(best, theirs)
    header = yaml_text.comment([f"Exported by genesis-lab from {Path(source).name}: {best.arm}."])
    if form == "compose":
        text = yaml_text.dumped(export_compose.document(chosen, theirs, image))
    else:
        text = (export_shell.env_file if form == "env" else export_shell.command)(chosen, theirs)
    return header + text, chosen.findings
