"""The commands that recommend settings, and that check a server or a run."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]


@commands.command()
def recommend(
    model: Annotated[str, typer.Argument(help="A Hugging Face name, a folder or a config.json.")],
    card: Annotated[
        str | None, typer.Option(help="GB as sold, as in 24 or 2x24; by default this machine's.")
    ] = None,
    purpose: Annotated[
        str, typer.Option(help="long-context, agent, chat or throughput.")
    ] = "long-context",
    weight_bits: Annotated[
        float | None, typer.Option(min=1, max=16, help="If the config is not the quantised one.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write it as a new experiment.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give settings and patches for a model, a card and a purpose, each with its evidence."""
    from genesis_lab.cli import recommend as recommending

    recommending.recommend(model, card, purpose, weight_bits, out, as_json)


@commands.command()
def verify(
    url: Annotated[str, typer.Argument(help="As in http://127.0.0.1:8000.")],
    model: Annotated[str | None, typer.Option(help="The model that it must serve.")] = None,
    probes: Annotated[
        str | None, typer.Option(help="As in all, none or chat,needles. By default the short ones.")
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=10**6, help="Seconds that an answer may be silent.")
    ] = 600,
    as_json: AsJson = False,
) -> None:
    """Check a running server, and exit 1 if a check fails. Its key is read from VLLM_API_KEY."""
    from genesis_lab.cli import verify as verifying

    raise typer.Exit(verifying.verify(url, model, probes, timeout, as_json))


@commands.command()
def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help="The earlier run's folder.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The later run's folder.")],
    margin: Annotated[
        float, typer.Option(min=0, max=1, help="Speeds within this share are the same.")
    ] = 0.02,
    as_json: AsJson = False,
) -> None:
    """Compare two runs, and exit 1 if the second is wrong, slower, or dies sooner."""
    from genesis_lab.cli import compare as comparing

    raise typer.Exit(comparing.compare(before, after, margin, as_json))


@commands.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Copy the notebooks and experiments into a folder. No file there is replaced."""
    from genesis_lab.cli import init as initialising

    initialising.init(folder)
