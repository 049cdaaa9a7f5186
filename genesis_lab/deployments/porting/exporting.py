"""Exports an arm in the format that the user starts vLLM from."""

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
    output_format: str,
    environ: Mapping[str, str],
    *,
    arm: str | None = None,
    into: Path | None = None,
    service: str | None = None,
    image: str | None = None,
) -> tuple[str, list[Finding]]:
    """Returns the exported file's text, and what the user should know about it.

    `source` is a run folder or an experiment. `into` is the user's compose file or script.
    """
    if service and not into:
        raise InputError("--service picks from the file that --into names.")
    if image and output_format != "compose":
        raise InputError("--image is for --format compose.")
    best = winner.choose(source, arm)
    container = best.spec.container
    if container and container.compose and not into:
        into = Path(container.compose).expanduser()
        service = container.service
    user_launch = origin.read_origin(into, service, environ) if into else None
    merged = settings.apply_winner(best, user_launch)
    header = yaml_text.format_comment(
        [f"Exported by genesis-lab from {Path(source).name}: {best.arm}."]
    )
    if output_format == "compose":
        text = yaml_text.dump(export_compose.build_document(merged, user_launch, image))
    elif output_format == "env":
        text = export_shell.format_env_file(merged, user_launch)
    else:
        text = export_shell.format_command(merged, user_launch)
    return header + text, merged.findings
