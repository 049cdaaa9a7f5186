"""`genesis-lab import`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from genesis_lab.cli import file_output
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

    text, findings = importing.experiment(
        origin.read_origin(file, service, os.environ), study.value
    )
    file_output.write_result(text, findings, out)
    if out:
        run_folder = Path("runs", out.stem)
        service_flag = ["--service", service] if service else []
        tuned_file = file.with_name("tuned.yml")
        file_output.suggest_command(["run", out, "--out", run_folder])
        file_output.suggest_command(
            ["export", run_folder, "--into", file, *service_flag, "--out", tuned_file]
        )
