"""`genesis-lab recommend`."""

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from genesis_lab.cli import terminal
from genesis_lab.cli.arguments import AsJson
from genesis_lab.errors import InputError
from genesis_lab.report.literal import single_line

if TYPE_CHECKING:
    from genesis_lab.recommend.request import Cards


def _detect_gpus() -> "Cards":
    """Returns this machine's GPUs, or one of 24 GB if it has none."""
    from genesis_lab.recommend.request import Cards
    from genesis_lab.server import gpus
    from genesis_lab.server.command import GIB

    sizes = [gpu.total_bytes for gpu in gpus.list_visible(os.environ)] or [24 * GIB]
    # Attention heads divide among a power of two.
    count = 2 ** (len(sizes).bit_length() - 1)
    return Cards(count, round(min(sizes) / GIB, 1))


def _model_argument(model: str) -> str:
    """Returns the model as `vllm serve` takes it: a name, or a folder's path."""
    path = Path(model).expanduser()
    if not path.exists():
        return model
    # Absolute, so that it holds in any folder and cannot be read as a flag.
    return str((path.parent if path.is_file() else path).absolute())


def _write_experiment(recommendation: dict[str, Any], out: Path) -> None:
    from genesis_lab.recommend import experiment

    if not recommendation["fits"]:
        raise InputError(f"{out} was not written. {recommendation['verdict']}")
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(experiment.to_yaml(recommendation))
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None


def _print_recommendation(recommendation: dict[str, Any]) -> None:
    from genesis_lab.server import options

    basis = recommendation["basis"].capitalize()
    terminal.say(f"{basis}, for {recommendation['purpose']}: {recommendation['verdict']}")
    if not recommendation["fits"]:
        return
    for note in recommendation["notes"]:
        terminal.say(note, "- ")
    print(f"\n{single_line(recommendation['command'])}\n\nSettings")
    for name, value in recommendation["engine"].items():
        print(f"  {shlex.join(options.to_flags({name: value}))}")
        terminal.say(recommendation["reasons"][name], " " * 6)
    if not recommendation["patches"]:
        print("\nNo recommended patch applies to these settings.")
        return
    print("\nPatches")
    for patch in recommendation["patches"]:
        print(f"  {patch['id']}, {patch['name']}")
        findings = [f"{entry['finding']} ({entry['run']})" for entry in patch["evidence"]]
        terminal.say(patch["purpose"], " " * 6)
        for finding in findings or ["No recorded run measures it."]:
            terminal.say(finding, "      - ")
    print("\n`genesis-lab explain ID` says on what each finding was measured.")


def recommend(
    model: Annotated[str, typer.Argument(help="A Hugging Face name, a folder or a config.json.")],
    card: Annotated[
        str | None, typer.Option(help="GB per GPU, as in 24 or 2x24; by default this machine's.")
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
    """Give settings and patches for a model, its GPUs and a purpose, each with its evidence."""
    from genesis_lab.recommend import advice
    from genesis_lab.recommend.request import Cards, Request
    from genesis_lab.server import models
    from genesis_lab.workloads.purposes import find_purpose

    cards = _detect_gpus() if card is None else Cards.parse(card)
    chosen_purpose = find_purpose(purpose)
    config = models.config(model)
    request = Request(_model_argument(model), config, cards, chosen_purpose, weight_bits)
    recommendation = advice.recommend(request)
    if out:
        _write_experiment(recommendation, out)
    if as_json:
        print(json.dumps(recommendation, indent=1))
        return
    _print_recommendation(recommendation)
    if out:
        print(f"\nTo test it: {shlex.join(['genesis-lab', 'run', str(out.absolute())])}")
