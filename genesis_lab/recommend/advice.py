"""Puts a recommendation together: its verdict, settings, reasons and patches."""

import shlex
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.plan import LIST_VARIABLE, RECOMMENDED
from genesis_lab.errors import InputError
from genesis_lab.recommend import evidence, reasons, records
from genesis_lab.recommend.candidates import Candidate, all_candidates
from genesis_lab.recommend.choice import Choice, choose
from genesis_lab.recommend.notes import notes
from genesis_lab.recommend.request import Request
from genesis_lab.server import options
from genesis_lab.server.command import GIB
from genesis_lab.sizing.fit import HEAVY, LIGHT, LIKELY
from genesis_lab.workloads.purposes import TYPICAL_TOKENS

MEASURED = "measured"
PREDICTED = "predicted"
# The quantisation to suggest for a model that does not fit.
FALLBACK_BITS = 4


def _does_not_fit_verdict(request: Request, smallest: Candidate) -> str:
    fit = smallest.fit
    min_tokens = min(TYPICAL_TOKENS, request.tokens)
    does = "probably does" if smallest.capacity(LIGHT).max_model_len >= min_tokens else "does"
    weights_gib = sum(fit.counted_weights.values()) / GIB
    verdict = (
        f"It {does} not fit on {request.cards}: the weights take {weights_gib:.1f} of each GPU's "
        f"{fit.card_bytes / GIB:.1f} GiB, which leaves no room for {min_tokens:,} tokens."
    )
    if request.images and choose(all_candidates(replace(request, images=False))):
        verdict += " Without --images it may."
    if choose(all_candidates(replace(request, assumed_bits=FALLBACK_BITS))):
        verdict += (
            f" With {FALLBACK_BITS} bits in every layer it may: see --weight-bits {FALLBACK_BITS}."
        )
    return verdict


def _fits_verdict(choice: Choice) -> str:
    request = choice.candidate.request
    tokens = choice.capacity.max_model_len
    if choice.tokens_at_worst == tokens:
        fits = "fits"
    elif choice.tokens_at_worst:
        fits = "probably fits"
    else:
        fits = "barely fits, if at all,"
    shortfall = f", short of the {request.tokens:,} wanted" if tokens < request.tokens else ""
    verdict = f"It {fits} on {request.cards}, with up to {tokens:,} tokens per request{shortfall}."
    served, wanted = choice.capacity.max_num_seqs, request.purpose.max_num_seqs
    if served < wanted:
        verdict += f" It serves {served} of the {wanted} concurrent requests wanted."
    return verdict


def _candidate_row(candidate: Candidate, choice: Choice | None) -> dict[str, Any]:
    return {
        "kv_cache_dtype": candidate.kv_cache_dtype,
        "drafter": candidate.drafter,
        "speedup": round(records.speedup(candidate.drafter), 2),
        "perplexity_increase": candidate.cache_cost.increase if candidate.cache_cost else 0,
        "tokens": candidate.longest_safe[LIKELY],
        "tokens_at_worst": candidate.longest_safe[HEAVY],
        "requests": candidate.capacity(LIKELY).max_num_seqs,
        "chosen": choice is not None and candidate is choice.candidate,
    }


def _build_recommendation(request: Request) -> dict[str, Any]:
    candidates = all_candidates(request)
    choice = choose(candidates)
    card = request.cards.card
    common = {
        "model": request.model,
        "gpus": request.cards.gpus,
        "card_gb": card.gb,
        "card_name": card.name,
        "compute_capability": ".".join(map(str, card.capability)),
        "purpose": request.purpose.name,
        "candidates": [_candidate_row(candidate, choice) for candidate in candidates],
    }
    if choice is None:
        return common | {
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
    reason_by_setting = reasons.explain_settings(candidate)
    serve = ["vllm", "serve", request.model, "--host=127.0.0.1", *options.to_flags(engine)]
    return common | {
        "basis": MEASURED if evidence.is_measured(candidate) else PREDICTED,
        "fits": True,
        "verdict": _fits_verdict(choice),
        "tokens_at_worst": choice.tokens_at_worst,
        "command": f"{LIST_VARIABLE}={RECOMMENDED} {shlex.join(serve)}",
        "engine": engine,
        "reasons": {name: reason_by_setting[name] for name in engine},
        "patches": evidence.patches(candidate),
        "notes": list(notes(choice, candidates)),
    }


def recommend(request: Request) -> dict[str, Any]:
    """Returns the recommendation that `genesis-lab recommend --json` prints."""
    try:
        return _build_recommendation(request)
    except (ValueError, TypeError) as error:
        # An InputError, or a setting in a config that is of another type than usual.
        drafter = f" with the drafter {request.drafter.model}" if request.drafter else ""
        raise InputError(f"{request.model}{drafter} cannot be sized: {error}") from None
