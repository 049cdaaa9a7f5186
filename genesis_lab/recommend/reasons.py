"""Why each setting has its value."""

from collections.abc import Sequence

from genesis_lab.catalogue import evidence
from genesis_lab.recommend.options import EIGHT_BITS, TURBOQUANT, Option
from genesis_lab.recommend.request import TYPICAL_TOKENS
from genesis_lab.sizing.fit import HEAVY, LIKELY

_FIXED = {
    "speculative_config": (
        "The config has an MTP layer; leave this out if your checkpoint lacks its weights. The "
        "recorded runs fix the acceptance length, so its gain is not measured."
    ),
    "max_num_batched_tokens": "The step of the recorded runs.",
    "gdn_prefill_backend": "The path that PN59 replaces. Ampere and Ada take it anyway.",
    "tensor_parallel_size": "One share a card. No patch has been served on several cards.",
    "language_model_only": "Leaves the vision tower's memory to the cache, and refuses images.",
    "reasoning_parser": "This family's. Keeps the reasoning out of the answer.",
    "tool_call_parser": "This family's. `verify` checks that a call is parsed.",
    "enable_auto_tool_choice": "Lets the model decide when to call a tool.",
}


def _of_the_cache(chosen: Option, options: Sequence[Option]) -> str:
    drafts, own = chosen.fit.deployment.drafts, chosen.engine["kv_cache_dtype"]
    each = (
        f"{option.engine['kv_cache_dtype']} {option.fit.longest_safe(LIKELY):,}"
        for option in options
        if option.fit.deployment.drafts == drafts
    )
    said = f"Predicted tokens that each holds, from the most precise down: {', '.join(each)}."
    if own != (stored := chosen.fit.deployment.cache_type):
        said += f" This checkpoint makes {own} mean {stored}."
    if own == EIGHT_BITS:
        said += " Our TurboQuant kernel does not take this model's layers."
        said += " It is lossy, and no run here has scored it on real weights."
    if own in TURBOQUANT:
        said += f" It is lossy. {evidence.cache_costs()}"
    return said


def of_each_setting(chosen: Option, options: Sequence[Option]) -> dict[str, str]:
    request, fit = chosen.request, chosen.fit
    purpose = request.purpose
    return _FIXED | {
        "kv_cache_dtype": _of_the_cache(chosen, options),
        "max_model_len": (
            f"The purpose asks for {request.tokens:,}. Predicted: {fit.longest_safe(LIKELY):,} "
            f"fit, and {fit.longest_safe(HEAVY):,} at worst."
        ),
        "max_num_seqs": (
            f"The purpose asks for {purpose.streams}. Predicted, at {TYPICAL_TOKENS:,} tokens "
            f"each: {chosen.room(LIKELY).streams} of them fit, and {chosen.room(HEAVY).streams} "
            "at worst."
        ),
        "enable_prefix_caching": (
            "A later turn reuses the earlier ones."
            if purpose.shares_prefixes
            else "As in the recorded runs. For turns that share a prefix, use the purpose agent."
        ),
    }
