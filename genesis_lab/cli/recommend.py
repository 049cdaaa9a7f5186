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


def _cards_here() -> "Cards":
    from genesis_lab.recommend.request import Cards
    from genesis_lab.server import gpus
    from genesis_lab.server.command import GIB

    sizes = [gpu.total_bytes for gpu in gpus.visible(os.environ)] or [24 * GIB]
    # Heads divide among a power of two.
    return Cards(2 ** (len(sizes).bit_length() - 1), round(min(sizes) / GIB, 1))


def _as_vllm_takes_it(model: str) -> str:
    path = Path(model).expanduser()
    if not path.exists():
        return model
    # Absolute, so that it holds in any folder and cannot be read as a flag.
    return str((path.parent if path.is_file() else path).absolute())


def _write(found: dict[str, Any], out: Path) -> None:
    from genesis_lab.recommend import experiment

    if not found["fits"]:
        raise InputError(f"{out} was not written. {found['verdict']}")
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(experiment.text(found))
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None


def _show(found: dict[str, Any]) -> None:
    from genesis_lab.server import options

    terminal.say(f"{found['basis'].capitalize()}, for {found['purpose']}: {found['verdict']}")
    if not found["fits"]:
        return
    for note in found["notes"]:
        terminal.say(note, "- ")
    print(f"\n{single_line(found['command'])}\n\nSettings")
    for name, value in found["engine"].items():
        print(f"  {shlex.join(options.arguments({name: value}))}")
        terminal.say(found["reasons"][name], " " * 6)
    print("\nPatches" if found["patches"] else "\nNo recommended patch applies to these settings.")
    for patch in found["patches"]:
        print(f"  {patch['id']}, {patch['name']}")
        findings = [f"{entry['finding']} ({entry['run']})" for entry in patch["evidence"]]
        terminal.say(patch["purpose"], " " * 6)
        for finding in findings or ["No recorded run measures it."]:
            terminal.say(finding, "      - ")
    if found["patches"]:
        print("\n`genesis-lab explain ID` says on what each finding was measured.")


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
    from genesis_lab.recommend import advice
    from genesis_lab.recommend.request import Cards, Request, purpose_named
    from genesis_lab.server import models

    cards, wanted = _cards_here() if card is None else Cards.parsed(card), purpose_named(purpose)
    config = models.config(model)
    found = advice.recommend(Request(_as_vllm_takes_it(model), config, cards, wanted, weight_bits))
    if out:
        _write(found, out)
    if as_json:
        print(json.dumps(found, indent=1))
        return
    _show(found)
    if out:
        print(f"\nTo test it: {shlex.join(['genesis-lab', 'run', str(out.absolute())])}")
