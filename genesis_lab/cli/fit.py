"""`genesis-lab fit`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from genesis_lab.cli.arguments import AsJson
from genesis_lab.errors import InputError
from genesis_lab.files import decode_text, read_bytes

if TYPE_CHECKING:
    from genesis_lab.server.spec import ServerSpec

MAX_LOG_BYTES = 16 * 2**20


def _server_spec(
    source: str, arm: str | None, flags: Sequence[str], patches: str | None
) -> "ServerSpec":
    """Returns the model's or the arm's server, with the command line's flags and patches."""
    from genesis_lab import shipped
    from genesis_lab.catalogue.plan import split_list
    from genesis_lab.server import options
    from genesis_lab.server.spec import ServerSpec

    shipped_names = {file.stem for file in shipped.EXPERIMENTS.glob("*.yaml")}
    if source.lower().endswith((".yaml", ".yml")) or source.lower() in shipped_names:
        from genesis_lab.studies import registry

        experiment = registry.load_server_experiment(source)
        spec = experiment.servers[experiment.arm_named(arm)]
    elif arm:
        raise InputError(f"--arm is for an experiment, and {source!r} is a model.")
    else:
        spec = ServerSpec(source)
    # A pasted line may have a port or a key, which take no memory.
    overrides = {
        name: value
        for name, value in options.parse_flags(flags).items()
        if name not in options.IRRELEVANT_TO_MEMORY
    }
    spec = replace(spec, engine=options.merge(spec.engine, options.validate(overrides)))
    if patches is not None:
        spec = replace(spec, patches=tuple(split_list(patches.replace("+", ","))))
    return spec


def _card_gb(card: str | None) -> float | None:
    from genesis_lab.sizing.cards import parse_cards

    if card is None:
        return None
    cards = parse_cards(card)
    if cards.gpus > 1:
        raise InputError(f"--card is one GPU here. For {cards}, name one and add -tp {cards.gpus}.")
    return cards.card.gb


def _predict(
    spec: "ServerSpec", card: float | None, log: Path | None, weight_bits: float | None
) -> dict[str, Any]:
    from genesis_lab.sizing import calibration, prediction
    from genesis_lab.sizing.fit import fit_on_gpu

    fit = fit_on_gpu(spec, card, weight_bits)
    try:
        # These are computed on first use, so this is where a bad config shows.
        _ = fit.layout, fit.counted_weights, fit.sizing_peak, fit.deployment.full_context
    except (ValueError, TypeError) as error:
        # An InputError, or a setting in its config that is of another type than usual.
        raise InputError(f"{spec.model} cannot be sized: {error}") from None
    if log:
        try:
            log_text = decode_text(read_bytes(log, MAX_LOG_BYTES), strict=False)
            fit = calibration.calibrate(fit, log_text)
        except InputError as error:
            raise InputError(f"{log}: {error}") from None
    return prediction.predict(fit)


def _format_range(estimate: dict[str, float], number_format: str) -> str:
    low, likely, high = (format(estimate[end], number_format) for end in ("low", "likely", "high"))
    return f"{likely:>11}" + (f"   ({low} to {high})" if low != high else "")


def _print_prediction(result: dict[str, Any]) -> None:
    print(f"{result['verdict']}\n")
    print(f"GiB on each of {result['gpus']} x {result['card_gib']:.2f}")
    for name, estimate in result["memory_gib"].items():
        print(f"  {name:<32}{_format_range(estimate, '.2f')}")
    print(f"\nAt max_model_len {result['max_model_len']:,}")
    for name, key in (
        (f"KV cache blocks of {result['block_tokens']:,} tokens", "cache_blocks"),
        ("KV cache size, as vLLM logs it", "cache_tokens"),
        ("longest surviving prompt", "longest_prompt"),
    ):
        print(f"  {name:<32}{_format_range(result[key], ',')}")
    print("\nThe longest max_model_len")
    print(f"  {'that boots':<32}{_format_range(result['longest_boot'], ',')}")
    print(f"  {'at which no prompt is fatal':<32}{_format_range(result['longest_safe'], ',')}")
    for note in result["notes"]:
        print(f"\n{note}")


def fit(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(help="A model, its config.json, or an experiment. vLLM's flags follow.")
    ],
    card: Annotated[
        str | None,
        typer.Option(help="A GPU's name or its GB, as in 3090 or 24; by default this machine's."),
    ] = None,
    patches: Annotated[str | None, typer.Option(help="As in recommended or P38,GL1.")] = None,
    log: Annotated[Path | None, typer.Option(help="A boot log to calibrate from.")] = None,
    weight_bits: Annotated[
        float | None, typer.Option(min=1, max=16, help="If the config is not the quantised one.")
    ] = None,
    arm: Annotated[
        str | None, typer.Option(help="An experiment's arm; by default its last.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Predict where the memory goes, the KV cache size, and the longest prompt that survives."""
    spec = _server_spec(model, arm, context.args, patches)
    result = _predict(spec, _card_gb(card), log, weight_bits)
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        _print_prediction(result)
