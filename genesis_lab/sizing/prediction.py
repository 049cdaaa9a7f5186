"""A fit as plain data and one sentence. `genesis-lab fit --json` prints exactly this."""

from collections.abc import Callable
from functools import partial
from typing import Any

from genesis_lab.server.command import GIB
from genesis_lab.server.options import whole_number
from genesis_lab.sizing import scratch
from genesis_lab.sizing.fit import HEAVY, LIGHT, LIKELY, Fit, span

SITES = {"attention": "attention", "gdn": "GDN", "ffn": "the feed-forward layers"}


def _verdict(fit: Fit, length: int) -> str:
    longest = [fit.longest_prompt(case, length) for case in (LIGHT, LIKELY, HEAVY)]
    if not fit.boots(LIKELY, length):
        sure = "will not" if not fit.boots(LIGHT, length) else "will probably not"
        shorter = fit.longest_safe(LIKELY)
        advice = f"Try {shorter:,}." if shorter else "Nor is any shorter length likely to."
        return f"It {sure} boot at max_model_len {length:,}. {advice}"
    if longest[LIKELY] == length:
        sure = "will" if longest[HEAVY] == length else "will probably"
        return f"It {sure} boot, and serve prompts up to its max_model_len of {length:,}."
    peaks = scratch.of_a_step(fit.deployment)
    site = (
        "attention" if longest[LIKELY] >= fit.deployment.step else max(peaks, key=peaks.__getitem__)
    )
    sure = "will" if longest[LIGHT] < length else "will probably"
    return (
        f"It {sure} boot, then run out of memory in {SITES[site]} near token {longest[LIKELY]:,}."
    )


def _notes(fit: Fit) -> list[str]:
    notes = ["A boot log of this model narrows the intervals: pass it with --log."]
    if measured := fit.allowances.measured:
        notes = [f"Taken from the log: {', '.join(measured)}."]
    if fit.deployment.has_unknown_drafter:
        notes.append("The drafter's size is a guess: name its `model` in the speculative config.")
    if fit.deployment.max_model_len > (full := fit.deployment.full_context):
        notes.append(f"The model's own limit is {full:,} tokens, which vLLM enforces by default.")
    if fit.deployment.has_vision:
        notes.append("The vision tower is counted. --language-model-only leaves it out.")
    return notes


def predict(fit: Fit) -> dict[str, Any]:
    deployment = fit.deployment
    # With -1 or auto, vLLM picks the longest that boots.
    is_automatic = "max_model_len" in deployment.spec.engine and not whole_number(
        deployment.spec.engine, "max_model_len"
    )
    length = (is_automatic and fit.longest_boot(LIKELY)) or deployment.max_model_len

    def ends(quantity: Callable[[int], float]) -> dict[str, float]:
        return span(quantity)._asdict()

    def gib(name: str, case: int) -> float:
        return round(fit.breakdown(case, length)[name] / GIB, 3)

    parts = (
        name for name, size in fit.breakdown(LIKELY, length).items() if size or name == "cache"
    )
    return {
        "verdict": _verdict(fit, length),
        "gpus": deployment.model.ranks,
        "card_gib": round(fit.card_bytes / GIB, 3),
        "max_model_len": length,
        "boots": fit.boots(LIKELY, length),
        "memory_gib": {name: ends(partial(gib, name)) for name in parts},
        "block_tokens": fit.layout.block_tokens,
        "cache_blocks": ends(lambda case: fit.blocks(case, length)),
        "cache_tokens": ends(
            lambda case: fit.layout.reported_tokens(fit.blocks(case, length), length)
        ),
        "longest_prompt": ends(lambda case: fit.longest_prompt(case, length)),
        "longest_boot": ends(fit.longest_boot),
        "longest_safe": ends(fit.longest_safe),
        "notes": _notes(fit),
    }
