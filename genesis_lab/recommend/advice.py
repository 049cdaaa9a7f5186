"""Chooses among the options. `genesis-lab recommend --json` prints what `given` returns."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.plan import LIST_VARIABLE, RECOMMENDED
from genesis_lab.errors import InputError
from genesis_lab.recommend import evidence, reasons
from genesis_lab.recommend.options import Option, Room, in_order_of_preference
from genesis_lab.recommend.request import TYPICAL_TOKENS, Request
from genesis_lab.server import options as engine_options
from genesis_lab.server import synthetic
from genesis_lab.server.command import GIB
from genesis_lab.sizing.fit import HEAVY, LIGHT, LIKELY
from genesis_lab.studies.cliff import memory_settings

MEASURED, PREDICTED = "measured", "predicted"
ROUND_TOKENS, SMALL_BITS = 1024, 4


def _chosen(request: Request, options: Sequence[Option]) -> tuple[Option, Room] | None:
    """Recorded settings first, then the first that is enough at worst, then the roomiest."""
    enough = [option for option in options if option.is_enough(LIKELY)]
    for option in (
        *filter(evidence.has_recorded_settings, enough),
        *(option for option in enough if option.is_enough(HEAVY)),
        *enough[-1:],
    ):
        return option, option.room(LIKELY)
    for case in (HEAVY, LIKELY):
        option = max(options, key=lambda option: option.room(case))
        tokens, streams = option.room(case)
        if tokens == request.tokens:
            return option, Room(tokens, streams)
        if tokens >= TYPICAL_TOKENS:
            return option, Room(tokens // ROUND_TOKENS * ROUND_TOKENS, streams)
    return None


def _why_not(request: Request, smallest: Option) -> str:
    fit, least = smallest.fit, min(TYPICAL_TOKENS, request.tokens)
    sure = "probably does" if smallest.room(LIGHT).tokens >= least else "does"
    said = (
        f"It {sure} not fit on {request.cards}: the weights take "
        f"{sum(fit.counted_weights.values()) / GIB:.1f} of a card's {fit.card_bytes / GIB:.1f} "
        f"GiB, which leaves no room for {least:,} tokens."
    )
    smaller = replace(request, assumed_bits=SMALL_BITS)
    if _chosen(smaller, list(in_order_of_preference(smaller))):
        said += f" With {SMALL_BITS} bits in every layer it may: see --weight-bits {SMALL_BITS}."
    return said


def _tokens_at_worst(option: Option, room: Room) -> int:
    """Zero if they are too few to be of use."""
    tokens = min(option.room(HEAVY).tokens, room.tokens)
    return tokens if tokens >= min(TYPICAL_TOKENS, room.tokens) else 0


def _verdict(option: Option, room: Room) -> str:
    request, at_worst = option.request, _tokens_at_worst(option, room)
    fits = "probably fits" if at_worst else "barely fits, if at all,"
    short = f", short of the {request.tokens:,} wanted" * (room.tokens < request.tokens)
    return (
        f"It {'fits' if at_worst == room.tokens else fits} on {request.cards}, with up to "
        f"{room.tokens:,} tokens a request{short}."
    )


def _notes(option: Option, room: Room) -> list[str]:
    notes, at_worst = [], _tokens_at_worst(option, room)
    if evidence.has_recorded_settings(option):
        run = evidence.recorded()
        (served,) = memory_settings.setting_results(run.experiment, run.trials)
        heavier = "" if evidence.is_measured(option) else " Your weights are heavier than those."
        notes.append(
            f"These settings served a {served.longest:,}-token prompt in the recorded run "
            f"{run.folder.name}: this model's shape with dummy 4-bit weights and no parsers, on "
            f"{run.rig['gpus'][0]} with {run.experiment.card_gib:g} GiB left free.{heavier}"
        )
    else:
        notes.append("No run here has these settings: the lengths come from the memory model.")
    if at_worst < room.tokens:
        worst = f"only {at_worst:,} tokens fit" if at_worst else "it does not fit"
        notes.append(
            f"With heavier weights or a busier card, {worst}. If vLLM refuses the length, "
            "--max-model-len=auto takes the longest that boots."
        )
    if option.request.model in synthetic.MODELS:
        notes.append("Only `genesis-lab serve` and `run` can start a synthetic model.")
    if bits := option.request.assumed_bits:
        notes.append(f"It assumes {bits:g}-bit weights in every layer.")
    return notes


def _given(request: Request) -> dict[str, Any]:
    options = list(in_order_of_preference(request))
    asked = {"model": request.model, "gpus": request.cards.gpus, "card_gb": request.cards.gb}
    asked |= {"purpose": request.purpose.name, "basis": PREDICTED}
    if not (choice := _chosen(request, options)):
        asked |= {"fits": False, "verdict": _why_not(request, options[-1]), "tokens_at_worst": 0}
        return asked | {"command": None, "engine": {}, "reasons": {}, "patches": [], "notes": []}
    option, room = choice
    engine = {"max_model_len": room.tokens} | option.engine | {"max_num_seqs": room.streams}
    why = reasons.of_each_setting(option, options)
    serve = ["vllm", "serve", request.model, "--host=127.0.0.1", *engine_options.arguments(engine)]
    return asked | {
        "basis": MEASURED if evidence.is_measured(option) else PREDICTED,
        "fits": True,
        "verdict": _verdict(option, room),
        "tokens_at_worst": _tokens_at_worst(option, room),
        "command": f"{LIST_VARIABLE}={RECOMMENDED} {shlex.join(serve)}",
        "engine": engine,
        "reasons": {name: why[name] for name in engine},
        "patches": evidence.patches(option),
        "notes": _notes(option, room),
    }


def recommend(request: Request) -> dict[str, Any]:
    try:
        return _given(request)
    except (ValueError, TypeError) as error:
        # An InputError, or a setting in its config that is of another type than usual.
        raise InputError(f"{request.model} cannot be sized: {error}") from None
