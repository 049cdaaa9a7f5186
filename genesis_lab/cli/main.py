"""The commands and their arguments. Each imports what it needs, so that listing stays quick."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from genesis_lab.errors import InputError

app = typer.Typer(
    help="Patch toggles and ablations for stock vLLM.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
Source = Annotated[
    str, typer.Argument(metavar="FILE-OR-NAME", help="An experiment file, or a shipped name.")
]


@app.command()
def run(
    experiment: Source,
    out: Annotated[Path | None, typer.Option(help="The run folder; runs/NAME by default.")] = None,
    model: Annotated[str | None, typer.Option(help="Replaces the file's model.")] = None,
    patches: Annotated[
        str | None, typer.Option(help="Replaces the arms, as in P65,P40+P67.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(help="Boots an arm.")] = None,
    baseline: Annotated[str | None, typer.Option(help="The arm to compare with.")] = None,
    budget_minutes: Annotated[float | None, typer.Option(help="Stop cleanly in this time.")] = None,
) -> None:
    """Run or resume an experiment, and write its report and figures."""
    from genesis_lab.cli import running

    overrides = {"model": model, "patches": patches, "rounds": rounds, "baseline": baseline}
    raise typer.Exit(running.run(experiment, out, budget_minutes, overrides))


@app.command()
def serve(
    experiment: Source,
    arm: Annotated[str | None, typer.Option(help="The arm to serve; the last by default.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="A free one by default.")] = 0,
) -> None:
    """Start the server that an experiment describes, on loopback, until Ctrl-C."""
    from genesis_lab.cli import serving

    raise typer.Exit(serving.serve(experiment, arm, port))


@app.command()
def patches(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """List the patches, and which of them the current environment switches on."""
    from genesis_lab.cli import listing

    listing.show_patches(os.environ, as_json)


@app.command()
def explain(patch: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Say what a patch does, how to switch it on, and what it was measured to do."""
    from genesis_lab.cli import listing

    print(listing.explanation(patch))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An arm's name must not end a finished run on a terminal that cannot show it.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except InputError as error:
        print(f"genesis-lab: {error}", file=sys.stderr)
        sys.exit(2)
