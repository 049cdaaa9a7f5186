"""`genesis-lab import`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from genesis_lab.cli import terminal
from genesis_lab.cli.arguments import OutputFile, ServiceName


class Study(StrEnum):
    ABLATION = "ablation"
    CLIFF = "cliff"


def import_(
    file: Annotated[Path, typer.Argument(help="A compose file or a launch script.")],
    out: OutputFile = None,
    service: ServiceName = None,
    study: Annotated[
        Study, typer.Option(case_sensitive=False, help="Speed and output, or the longest prompt.")
    ] = Study.ABLATION,
) -> None:
    """Make an experiment that measures your launch against stock and the recommended patches."""
    from genesis_lab.deployments.porting import importing, origin

    text, findings = importing.experiment(origin.read(file, service, os.environ), study.value)
    terminal.deliver(text, findings, out)
    if out:
        folder = Path("runs", out.stem)
        back = ["export", folder, "--into", file, *(["--service", service] if service else [])]
        new = file.with_name("tuned.yml")
        terminal.suggest(["run", out, "--out", folder], [*back, "--out", new])
