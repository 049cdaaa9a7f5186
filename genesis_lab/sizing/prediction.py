"""Turns a fit into plain data and a verdict. `genesis-lab fit --json` prints exactly this."""

from collections.abc import Callable
from functools import partial
from typing import Any

from genesis_lab.server.command import GIB
from genesis_lab.server.options import read_integer
from genesis_lab.sizing import scratch, weights
from genesis_lab.sizing.fit import CACHE, HEAVY, LIGHT, LIKELY, Fit, interval_over_cases

SITE_NAMES = {"attention": "attention", "gdn": "GDN", "ffn": "the feed-forward layers"}


def _can_tell(fit: Fit, length: int) -> bool:
    """Returns False if the longest prompt may be anything from none to the whole context."""
    return fit.boots(HEAVY, length) or fit.longest_prompt(LIGHT, length) < length


def _cannot_tell_verdict(fit: Fit, length: int) -> str:
    leaning = "boots" if fit.boots(LIKELY, length) else "does not boot"
    remedy = "One boot with --max-model-len auto would settle it: pass its log with --log."
    if fit.allowances.measured:
        remedy = "Only a boot with these very settings would settle it."
    return (
        f"It cannot tell. At max_model_len {length:,} the server may serve every prompt, or not "
        f"boot at all; with the likely allowances it {leaning}. {remedy}"
    )


def _verdict(fit: Fit, length: int) -> str:
    """Says whether the server boots, and which prompts it survives."""
    if not _can_tell(fit, length):
        return _cannot_tell_verdict(fit, length)
    longest = [fit.longest_prompt(case, length) for case in (LIGHT, LIKELY, HEAVY)]
    if not fit.boots(LIKELY, length):
        will = "will not" if not fit.boots(LIGHT, length) else "will probably not"
        if not fit.loads(LIKELY) and weights.DRAFTER in fit.counted_weights:
            return f"It {will} boot: it runs out of memory as it loads the weights and the drafter."
        shorter = fit.longest_safe(LIKELY)
        advice = f"Try {shorter:,}." if shorter else "Nor is any shorter length likely to."
        return f"It {will} boot at max_model_len {length:,}. {advice}"
    if longest[LIKELY] == length:
        will = "will" if longest[HEAVY] == length else "will probably"
        return f"It {will} boot, and serve prompts up to its max_model_len of {length:,}."
    if longest[LIKELY] >= fit.deployment.max_num_batched_tokens:
        # Past the first step, only continued prefill grows.
        site = "attention"
    else:
        peaks = scratch.step_peaks(fit.deployment)
        site = max(peaks, key=peaks.__getitem__)
    will = "will" if longest[LIGHT] < length else "will probably"
    return (
        f"It {will} boot, then run out of memory in {SITE_NAMES[site]} "
        f"near token {longest[LIKELY]:,}."
    )


def _notes(fit: Fit) -> list[str]:
    notes = ["A boot log of this model narrows the intervals: pass it with --log."]
    if measured := fit.allowances.measured:
        notes = [f"Taken from the log: {', '.join(measured)}."]
    if fit.deployment.has_unknown_drafter:
        notes.append("The drafter's size is a guess: name its `model` in the speculative config.")
    limit = fit.deployment.full_context
    if fit.deployment.max_model_len > limit:
        notes.append(f"The model's own limit is {limit:,} tokens, which vLLM enforces by default.")
    if fit.deployment.has_vision:
        notes.append("The vision tower is counted. --language-model-only leaves it out.")
    return notes


def predict(fit: Fit) -> dict[str, Any]:
    """Returns the verdict, and each quantity as `low`, `likely` and `high`."""
    deployment = fit.deployment
    # With -1 or auto, vLLM picks the longest that boots.
    engine = deployment.spec.engine
    length = deployment.max_model_len
    if "max_model_len" in engine and not read_integer(engine, "max_model_len"):
        length = fit.longest_boot(LIKELY) or length

    def interval(quantity: Callable[[int], float]) -> dict[str, float]:
        return interval_over_cases(quantity)._asdict()

    def part_gib(name: str, case: int) -> float:
        # A part that steps aside is missing in that case.
        return round(fit.breakdown(case, length).get(name, 0) / GIB, 3)

    parts = (name for name, size in fit.breakdown(LIKELY, length).items() if size or name == CACHE)
    return {
        "verdict": _verdict(fit, length),
        "can_tell": _can_tell(fit, length),
        "gpus": deployment.model.ranks,
        "card_gib": round(fit.card_bytes / GIB, 3),
        "max_model_len": length,
        "boots": fit.boots(LIKELY, length),
        "memory_gib": {name: interval(partial(part_gib, name)) for name in parts},
        "block_tokens": fit.layout.block_tokens,
        "cache_blocks": interval(lambda case: fit.blocks(case, length)),
        "cache_tokens": interval(
            lambda case: fit.layout.reported_tokens(fit.blocks(case, length), length)
        ),
        "longest_prompt": interval(lambda case: fit.longest_prompt(case, length)),
        "longest_boot": interval(fit.longest_boot),
        "longest_safe": interval(fit.longest_safe),
        "notes": _notes(fit),
    }
