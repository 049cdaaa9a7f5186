"""`genesis-lab optimize`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from genesis_lab.cli import file_output, measuring, terminal
from genesis_lab.cli.arguments import Assumptions, ServiceName
from genesis_lab.errors import InputError
from genesis_lab.findings import sorted_findings

if TYPE_CHECKING:
    from genesis_lab.notebook._start import Start

Wishes = list[str] | None


def _tuned_file(start: "Start", out: Path | None) -> Path:
    """Returns where the result will go. It is checked now, and not after hours of boots."""
    if out is None:
        out = start.file.with_stem(f"{start.file.stem}.tuned") if start.file else Path("tuned.sh")
    if os.path.lexists(out):
        raise InputError(f"{out} exists. Name another file with --out, or remove it first.")
    if not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InputError(f"{out} cannot be written: its folder is missing or read-only.")
    return out


def _export(
    start: "Start", folder: Path, out: Path, service: str | None, assumptions: Sequence[str]
) -> None:
    from genesis_lab.deployments.porting import exporting

    output_format = "compose" if out.suffix.lower() in (".yml", ".yaml") else "command"
    text, findings, diff = exporting.export_arm(
        str(folder),
        "same" if start.file else output_format,
        os.environ,
        into=start.file,
        service=service,
        assumptions=assumptions,
    )
    mode = file_output.DEFAULT_MODE
    if start.file:
        mode = file_output.mode_like(start.file, may_run=True)
        findings += file_output.moved_findings(start.file, out)
    print(flush=True)
    file_output.write_result(text, findings, out, mode, diff)


def optimize(
    start: Annotated[
        str, typer.Argument(metavar="FILE-OR-MODEL", help="Your launch file, or a model's name.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The new launch file; NAME.tuned.yml or so by default.")
    ] = None,
    context: Annotated[
        str | None, typer.Option(help="The tokens that must survive, as in 128K; else your own.")
    ] = None,
    requests_at_once: Annotated[
        int | None, typer.Option(help="How many it must serve together.")
    ] = None,
    images: Annotated[
        bool | None, typer.Option(help="Whether it must take images; else as your config does.")
    ] = None,
    purpose: Annotated[
        str | None, typer.Option(help="chat (the default), agent, long-context or throughput.")
    ] = None,
    prompts: Annotated[str | None, typer.Option(help="A JSONL file of your own, to time.")] = None,
    quality: Annotated[
        str | None, typer.Option(help="The percent of perplexity to give up; none by default.")
    ] = None,
    hours: Annotated[float | None, typer.Option(help="The time to plan for; 6 by default.")] = None,
    pin: Annotated[
        Wishes, typer.Option(metavar="CHOICE=LEVEL", help="Tries no other, as in drafter=mtp:3.")
    ] = None,
    add: Annotated[
        Wishes, typer.Option(metavar="CHOICE=LEVEL", help="Tries this too, of any vLLM option.")
    ] = None,
    run: Annotated[
        Path | None, typer.Option(help="The run folder; runs/optimize-NAME by default.")
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(help="An experiment that gives other keys, such as `rounds`.")
    ] = None,
    service: ServiceName = None,
    assumptions: Assumptions = None,
    budget_minutes: Annotated[
        float | None, typer.Option(help="Pause in this time, to go on later.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the space and the plan.")
    ] = False,
) -> None:
    """Find the fastest config that meets your needs, prove it, and write it into a new file."""
    from genesis_lab.notebook._start import read_start

    needs = {
        "context": context,
        "requests_at_once": requests_at_once,
        "images": images,
        "purpose": purpose,
        "prompts": prompts,
        "quality": quality,
        "hours": hours,
        "pin": pin,
        "add": add,
    }
    found = read_start(start, experiment, needs, service, assumptions or ())
    out, folder = _tuned_file(found, out), run or found.default_folder
    for line in terminal.finding_lines(sorted_findings(found.findings)):
        print(line, file=sys.stderr)
    if dry_run:
        raise typer.Exit(measuring.print_plan(found.keys, folder, needs))

    measured = measuring.measure(found.keys, folder, budget_minutes, needs)
    if measured is None:
        raise typer.Exit(measuring.INTERRUPTED)
    status = measuring.report(measured, {})
    ending = measured.journal.ending
    if ending and ending.winner:
        _export(found, measured.folder, out, service, assumptions or ())
    raise typer.Exit(status)
