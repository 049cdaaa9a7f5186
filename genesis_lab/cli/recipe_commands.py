"""The commands that read a user's own files, and write them back."""

import json
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()
Out = Annotated[Path | None, typer.Option(help="A new file; standard output by default.")]
Service = Annotated[str | None, typer.Option(help="Which server, if the file starts several.")]


class Study(StrEnum):
    ABLATION = "ablation"
    CLIFF = "cliff"


class Form(StrEnum):
    COMPOSE = "compose"
    ENV = "env"
    COMMAND = "command"


@commands.command()
def inspect(
    file: Annotated[
        Path,
        typer.Argument(
            readable=False,
            help="A log, compose file, launch script, benchmark result, CSV or config.json.",
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Say what a file is, what is wrong, and what to try next. Nothing in it is run."""
    from genesis_lab.cli import inspecting
    from genesis_lab.diagnose import inspection

    found = inspection.inspect(file, os.environ)
    print(json.dumps(found, indent=1) if as_json else "\n".join(inspecting.lines(file, found)))


@commands.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A compose file or a launch script.")],
    out: Out = None,
    service: Service = None,
    study: Annotated[
        Study, typer.Option(case_sensitive=False, help="Speed and output, or the longest prompt.")
    ] = Study.ABLATION,
) -> None:
    """Make an experiment that measures your launch against stock and the recommended patches."""
    from genesis_lab.cli import inspecting
    from genesis_lab.deployments.porting import importing, origin

    text, findings = importing.experiment(origin.read(file, service, os.environ), study.value)
    inspecting.deliver(text, findings, out)
    if out:
        folder = Path("runs", out.stem)
        back = ["export", folder, "--into", file, *(["--service", service] if service else [])]
        new = file.with_name("tuned.yml")
        inspecting.suggest(["run", out, "--out", folder], [*back, "--out", new])


@commands.command()
def export(
    source: Annotated[
        str, typer.Argument(metavar="RUN-OR-EXPERIMENT", help="A run folder, or an experiment.")
    ],
    out: Out = None,
    form: Annotated[Form, typer.Option("--format", case_sensitive=False)] = Form.COMPOSE,
    arm: Annotated[
        str | None, typer.Option(help="By default a run's best, or an experiment's last.")
    ] = None,
    into: Annotated[
        Path | None, typer.Option(help="Your compose file or script, whose other settings stay.")
    ] = None,
    service: Service = None,
    image: Annotated[str | None, typer.Option(help="The image that the service runs.")] = None,
) -> None:
    """Write an arm as a compose file, an env file or a `vllm serve` line."""
    from genesis_lab.cli import inspecting
    from genesis_lab.deployments.porting import exporting
    from genesis_lab.findings import Finding

    text, findings = exporting.export_arm(
        source, form.value, os.environ, arm=arm, into=into, service=service, image=image
    )
    if into and out and form is Form.COMPOSE and out.resolve().parent != into.resolve().parent:
        message = f"Its relative paths and .env are those beside {into}."
        findings.append(Finding("warning", message, "Move it there."))
    # A copy of a private file stays private.
    inspecting.deliver(text, findings, out, into.stat().st_mode & 0o666 | 0o600 if into else 0o666)
