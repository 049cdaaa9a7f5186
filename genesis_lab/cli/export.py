"""`genesis-lab export`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from genesis_lab.cli import file_output
from genesis_lab.cli.arguments import Assumptions, OutputFile, ServiceName


class OutputFormat(StrEnum):
    COMPOSE = "compose"
    ENV = "env"
    COMMAND = "command"
    SAME = "same"


def export(
    source: Annotated[
        str, typer.Argument(metavar="RUN-OR-EXPERIMENT", help="A run folder, or an experiment.")
    ],
    out: OutputFile = None,
    output_format: Annotated[
        OutputFormat, typer.Option("--format", case_sensitive=False, help="What to write.")
    ] = OutputFormat.COMPOSE,
    arm: Annotated[
        str | None, typer.Option(help="By default a run's best, or an experiment's last.")
    ] = None,
    into: Annotated[
        Path | None, typer.Option(help="Your compose file or script, whose other settings stay.")
    ] = None,
    service: ServiceName = None,
    image: Annotated[str | None, typer.Option(help="The image that the service runs.")] = None,
    assumptions: Assumptions = None,
) -> None:
    """Write an arm as a compose file, an env file, a `vllm serve` line or an edit of your file."""
    from genesis_lab.deployments.porting import exporting

    text, findings, diff = exporting.export_arm(
        source,
        output_format.value,
        os.environ,
        arm=arm,
        into=into,
        service=service,
        image=image,
        assumptions=assumptions or (),
    )
    is_same = output_format is OutputFormat.SAME
    is_compose = output_format is OutputFormat.COMPOSE
    if (is_compose or is_same) and into and out:
        findings += file_output.moved_findings(into, out)
    mode = file_output.mode_like(into, may_run=is_same) if into else file_output.DEFAULT_MODE
    file_output.write_result(text, findings, out, mode, diff)
