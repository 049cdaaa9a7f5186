"""`genesis-lab recommend`."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from genesis_lab.cli import terminal
from genesis_lab.cli.arguments import AsJson
from genesis_lab.errors import InputError
from genesis_lab.report.literal import single_line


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


def _print_candidates(candidates: list[dict[str, Any]]) -> None:
    from genesis_lab.recommend.drafter import DRAFTER_NAMES

    print("\nCandidates")
    header = "", "cache", "drafter", "decode", "perplexity", "tokens", "at worst", "requests"
    rows = [
        (
            "*" if candidate["chosen"] else "",
            candidate["kv_cache_dtype"],
            DRAFTER_NAMES[candidate["drafter"]],
            f"{candidate['speedup']:.1f}x",
            f"{candidate['perplexity_increase']:+.1%}",
            f"{candidate['tokens']:,}",
            f"{candidate['tokens_at_worst']:,}",
            str(candidate["requests"]),
        )
        for candidate in candidates
    ]
    terminal.columns([header, *rows])
    terminal.say(
        "Decode is the drafter's gain on the 27B's shape, with dummy weights and synthetic "
        "acceptance. Perplexity is a small model's. Tokens and requests are predicted.",
        "  ",
    )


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
    _print_candidates(recommendation["candidates"])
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
        str | None, typer.Option(help="As in 3090, 2x3090 or 24 (GB); by default this machine's.")
    ] = None,
    purpose: Annotated[
        str, typer.Option(help="long-context, agent, chat or throughput.")
    ] = "long-context",
    weight_bits: Annotated[
        float | None, typer.Option(min=1, max=16, help="If the config is not the quantised one.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write it as a new experiment.")] = None,
    as_json: AsJson = False,
    drafter: Annotated[str | None, typer.Option(help="A DFlash checkpoint to draft with.")] = None,
    images: Annotated[bool, typer.Option("--images", help="Keep the vision tower.")] = False,
) -> None:
    """Give settings and patches for a model, its GPUs and a purpose, each with its evidence."""
    from genesis_lab.recommend import advice
    from genesis_lab.recommend.drafter import Drafter
    from genesis_lab.recommend.request import Request
    from genesis_lab.server import gpus, models
    from genesis_lab.sizing.cards import local_cards, parse_cards
    from genesis_lab.workloads.purposes import find_purpose

    # By keyword, so that the arguments which need no download are checked first.
    request = Request(
        cards=local_cards(gpus.list_visible(os.environ)) if card is None else parse_cards(card),
        purpose=find_purpose(purpose),
        config=models.config(model),
        model=_model_argument(model),
        assumed_bits=weight_bits,
        drafter=Drafter(_model_argument(drafter), models.config(drafter)) if drafter else None,
        images=images,
    )
    recommendation = advice.recommend(request)
    if out:
        _write_experiment(recommendation, out)
    if as_json:
        print(json.dumps(recommendation, indent=1))
        return
    _print_recommendation(recommendation)
    if out:
        print(f"\nTo test it: {shlex.join(['genesis-lab', 'run', str(out.absolute())])}")
    if recommendation["fits"]:
        optimize = shlex.join(["genesis-lab", "optimize", request.model])
        print(f"\nTo measure the choices on your own rig: {single_line(optimize)}")
