"""The commands and their arguments. Each imports what it needs, so that listing stays quick."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from genesis_lab.cli import advice_commands, recipe_commands
from genesis_lab.errors import InputError

app = typer.Typer(
    help="Patch toggles, ablations, memory cliffs and kernel tuning for stock vLLM.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.add_typer(recipe_commands.commands)
app.add_typer(advice_commands.commands)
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
    utilisation: Annotated[str | None, typer.Option(help="Cliff: as in 0.9,0.95,1.")] = None,
    cache_gib: Annotated[str | None, typer.Option(help="Cliff: cache sizes, as in 2,3.")] = None,
    target: Annotated[int | None, typer.Option(help="Cliff: a prompt length to serve.")] = None,
    tensor_parallel: Annotated[str | None, typer.Option(help="Tuning: cards a server.")] = None,
    formats: Annotated[str | None, typer.Option(help="Tuning: as in k8v4,3bit_nc.")] = None,
    rows: Annotated[str | None, typer.Option(help="Tuning: rows a step, as in 1,4.")] = None,
    architecture: Annotated[
        str | None, typer.Option(help="Tuning: only compile and check, for one such as 8.6.")
    ] = None,
    install: Annotated[
        bool | None, typer.Option(help="Tuning: add the winners to your table. On by default.")
    ] = None,
    budget_minutes: Annotated[float | None, typer.Option(help="Stop cleanly in this time.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show an ablation's cost and what it can find.")
    ] = False,
) -> None:
    """Run or resume an experiment, and write its report and figures."""
    from genesis_lab.cli import run as running

    options = {"model": model, "patches": patches, "rounds": rounds, "baseline": baseline}
    options |= {"tensor_parallel": tensor_parallel, "formats": formats, "rows": rows}
    cliff = {"utilisation": utilisation, "cache_gib": cache_gib, "target": target}
    rest = {"architecture": architecture, "install": install, "budget_minutes": budget_minutes}
    raise typer.Exit(running.run(experiment, out, {**options, **cliff, **rest}, dry_run))


@app.command()
def serve(
    experiment: Source,
    arm: Annotated[str | None, typer.Option(help="The arm to serve; the last by default.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="A free one by default.")] = 0,
) -> None:
    """Start the server that an experiment describes, on loopback, until Ctrl-C."""
    from genesis_lab.cli import serve as serving

    raise typer.Exit(serving.serve(experiment, arm, port))


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def fit(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(help="A model, its config.json, or an experiment. vLLM's flags follow.")
    ],
    card: Annotated[
        float | None,
        typer.Option(min=1, max=4096, help="GB a GPU, as sold; by default this one's."),
    ] = None,
    patches: Annotated[str | None, typer.Option(help="As in recommended or P38,GL1.")] = None,
    log: Annotated[Path | None, typer.Option(help="A boot log to calibrate from.")] = None,
    weight_bits: Annotated[
        float | None, typer.Option(min=1, max=16, help="If the config is not the quantised one.")
    ] = None,
    arm: Annotated[
        str | None, typer.Option(help="An experiment's arm; by default its last.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Predict where the memory goes, the cache size, and the longest prompt that survives."""
    from genesis_lab.cli import fit as fitting

    spec = fitting.server_of(model, arm, context.args, patches)
    fitting.show(fitting.predicted(spec, card, log, weight_bits), as_json)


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


@app.command()
def doctor(
    report: Annotated[
        bool, typer.Option("--report", help="As Markdown, to paste into a thread.")
    ] = False,
) -> None:
    """Show this machine, the plan, and the patches that have drifted. Exits 1 on a problem."""
    from genesis_lab.cli.doctor import examine

    text, is_well = examine(os.environ, report)
    print(text)
    raise typer.Exit(0 if is_well or report else 1)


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
