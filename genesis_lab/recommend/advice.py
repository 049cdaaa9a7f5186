"""Chooses the settings to recommend, and words the recommendation."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.plan import LIST_VARIABLE, RECOMMENDED
from genesis_lab.errors import InputError
from genesis_lab.recommend import evidence, reasons
from genesis_lab.recommend.candidates import Candidate, Capacity, ranked_candidates
from genesis_lab.recommend.request import TYPICAL_TOKENS, Request
from genesis_lab.server import options, synthetic
from genesis_lab.server.command import GIB
from genesis_lab.sizing.fit import HEAVY, LIGHT, LIKELY
from genesis_lab.studies.cliff import memory_settings

MEASURED = "measured"
PREDICTED = "predicted"
# A context that is shorter than requested is rounded down to a multiple of this.
LENGTH_MULTIPLE = 1024
# The quantisation to suggest for a model that does not fit.
FALLBACK_BITS = 4


def _choose(request: Request, candidates: Sequence[Candidate]) -> tuple[Candidate, Capacity] | None:
    """Returns the candidate to recommend and its capacity, or None if the model does not fit.

    Recorded settings come first, then the first candidate that meets the request in the worst case,
    then the smallest that is likely to meet it, and then the one with the most capacity.
    """
    if sufficient := [candidate for candidate in candidates if candidate.meets_request(LIKELY)]:
        recorded = [
            candidate for candidate in sufficient if evidence.has_recorded_settings(candidate)
        ]
        safe = [candidate for candidate in sufficient if candidate.meets_request(HEAVY)]
        preferred = recorded or safe
        chosen = preferred[0] if preferred else sufficient[-1]
        return chosen, chosen.capacity(LIKELY)
    for case in (HEAVY, LIKELY):
        chosen = max(candidates, key=lambda candidate: candidate.capacity(case))
        capacity = chosen.capacity(case)
        if capacity.max_model_len == request.tokens:
            return chosen, capacity
        if capacity.max_model_len >= TYPICAL_TOKENS:
            rounded = capacity.max_model_len // LENGTH_MULTIPLE * LENGTH_MULTIPLE
            return chosen, capacity._replace(max_model_len=rounded)
    return None


def _does_not_fit_verdict(request: Request, smallest: Candidate) -> str:
    fit = smallest.fit
    min_tokens = min(TYPICAL_TOKENS, request.tokens)
    does = "probably does" if smallest.capacity(LIGHT).max_model_len >= min_tokens else "does"
    weights_gib = sum(fit.counted_weights.values()) / GIB
    verdict = (
        f"It {does} not fit on {request.cards}: the weights take {weights_gib:.1f} of each GPU's "
        f"{fit.card_bytes / GIB:.1f} GiB, which leaves no room for {min_tokens:,} tokens."
    )
    quantised = replace(request, assumed_bits=FALLBACK_BITS)
    if _choose(quantised, list(ranked_candidates(quantised))):
        verdict += (
            f" With {FALLBACK_BITS} bits in every layer it may: see --weight-bits {FALLBACK_BITS}."
        )
    return verdict


def _worst_case_tokens(candidate: Candidate, capacity: Capacity) -> int:
    """Returns the context that fits in the worst case, or 0 if it is too short to be of use."""
    tokens = min(candidate.capacity(HEAVY).max_model_len, capacity.max_model_len)
    return tokens if tokens >= min(TYPICAL_TOKENS, capacity.max_model_len) else 0


def _fits_verdict(candidate: Candidate, capacity: Capacity) -> str:
    request = candidate.request
    tokens = capacity.max_model_len
    worst_case = _worst_case_tokens(candidate, capacity)
    if worst_case == tokens:
        fits = "fits"
    elif worst_case:
        fits = "probably fits"
    else:
        fits = "barely fits, if at all,"
    shortfall = f", short of the {request.tokens:,} wanted" if tokens < request.tokens else ""
    return f"It {fits} on {request.cards}, with up to {tokens:,} tokens per request{shortfall}."


def _notes(candidate: Candidate, capacity: Capacity) -> list[str]:
    notes = []
    if evidence.has_recorded_settings(candidate):
        run = evidence.recorded()
        (served,) = memory_settings.setting_results(run.experiment, run.trials)
        caveat = "" if evidence.is_measured(candidate) else " Your weights are heavier than those."
        notes.append(
            f"These settings served a {served.longest_prompt:,}-token prompt in the recorded run "
            f"{run.folder.name}: this model's shape with dummy 4-bit weights and no parsers, on "
            f"{run.rig['gpus'][0]} with {run.experiment.card_gib:g} GiB left free.{caveat}"
        )
    else:
        notes.append("No run here has these settings: the lengths come from the memory model.")
    worst_case = _worst_case_tokens(candidate, capacity)
    if worst_case < capacity.max_model_len:
        outcome = f"only {worst_case:,} tokens fit" if worst_case else "it does not fit"
        notes.append(
            f"With heavier weights or a busier GPU, {outcome}. If vLLM refuses the length, "
            "--max-model-len=auto takes the longest that boots."
        )
    if candidate.request.model in synthetic.MODELS:
        notes.append("Only `genesis-lab serve` and `run` can start a synthetic model.")
    if bits := candidate.request.assumed_bits:
        notes.append(f"It assumes {bits:g}-bit weights in every layer.")
    return notes


def _build_recommendation(request: Request) -> dict[str, Any]:
    candidates = list(ranked_candidates(request))
    header = {
        "model": request.model,
        "gpus": request.cards.gpus,
        "card_gb": request.cards.gb,
        "purpose": request.purpose.name,
    }
    choice = _choose(request, candidates)
    if choice is None:
        return header | {
            "basis": PREDICTED,
            "fits": False,
            "verdict": _does_not_fit_verdict(request, candidates[-1]),
            "tokens_at_worst": 0,
            "command": None,
            "engine": {},
            "reasons": {},
            "patches": [],
            "notes": [],
        }
    candidate, capacity = choice
    engine = {
        "max_model_len": capacity.max_model_len,
        **candidate.engine,
        "max_num_seqs": capacity.max_num_seqs,
    }
    reason_by_setting = reasons.explain_settings(candidate, candidates)
    serve = ["vllm", "serve", request.model, "--host=127.0.0.1", *options.to_flags(engine)]
    return header | {
        "basis": MEASURED if evidence.is_measured(candidate) else PREDICTED,
        "fits": True,
        "verdict": _fits_verdict(candidate, capacity),
        "tokens_at_worst": _worst_case_tokens(candidate, capacity),
        "command": f"{LIST_VARIABLE}={RECOMMENDED} {shlex.join(serve)}",
        "engine": engine,
        "reasons": {name: reason_by_setting[name] for name in engine},
        "patches": evidence.patches(candidate),
        "notes": _notes(candidate, capacity),
    }


def recommend(request: Request) -> dict[str, Any]:
    """Returns the recommendation that `genesis-lab recommend --json` prints."""
    try:
        return _build_recommendation(request)
    except (ValueError, TypeError) as error:
        # An InputError, or a setting in its config that is of another type than usual.
        raise InputError(f"{request.model} cannot be sized: {error}") from None
