"""Says why each recommended setting has its value."""

from collections.abc import Sequence

from genesis_lab.catalogue import evidence
from genesis_lab.recommend.candidates import INT8_DTYPE, TURBOQUANT_DTYPES, Candidate
from genesis_lab.recommend.request import TYPICAL_TOKENS
from genesis_lab.sizing.fit import HEAVY, LIKELY

_FIXED_REASONS = {
    "speculative_config": (
        "The config has an MTP layer; leave this out if your checkpoint lacks its weights. The "
        "recorded runs fix the acceptance length, so its gain is not measured."
    ),
    "max_num_batched_tokens": "The tokens per step of the recorded runs.",
    "gdn_prefill_backend": "The path that PN59 replaces. Ampere and Ada take it anyway.",
    "tensor_parallel_size": "One shard per GPU. No patch has been served on several GPUs.",
    "language_model_only": "Leaves the vision tower's memory to the cache, and refuses images.",
    "reasoning_parser": "This model family's parser. It keeps reasoning out of the answer.",
    "tool_call_parser": "This model family's parser. `verify` checks that a tool call is parsed.",
    "enable_auto_tool_choice": "Lets the model decide when to call a tool.",
}


def _explain_kv_cache_dtype(chosen: Candidate, candidates: Sequence[Candidate]) -> str:
    drafts = chosen.fit.deployment.drafts
    dtype = chosen.engine["kv_cache_dtype"]
    capacities = (
        f"{candidate.engine['kv_cache_dtype']} {candidate.fit.longest_safe(LIKELY):,}"
        for candidate in candidates
        if candidate.fit.deployment.drafts == drafts
    )
    reason = f"Predicted tokens for each dtype, the most precise first: {', '.join(capacities)}."
    stored_dtype = chosen.fit.deployment.cache_type
    if dtype != stored_dtype:
        reason += f" This checkpoint makes {dtype} mean {stored_dtype}."
    if dtype == INT8_DTYPE:
        reason += " Our TurboQuant kernel does not take this model's layers."
        reason += " It is lossy, and no run here has scored it on real weights."
    if dtype in TURBOQUANT_DTYPES:
        reason += f" It is lossy. {evidence.cache_costs()}"
    return reason


def explain_settings(chosen: Candidate, candidates: Sequence[Candidate]) -> dict[str, str]:
    """Returns a reason for every setting that a candidate may have, by its name."""
    request = chosen.request
    fit = chosen.fit
    purpose = request.purpose
    likely_seqs = chosen.capacity(LIKELY).max_num_seqs
    worst_case_seqs = chosen.capacity(HEAVY).max_num_seqs
    return _FIXED_REASONS | {
        "kv_cache_dtype": _explain_kv_cache_dtype(chosen, candidates),
        "max_model_len": (
            f"The purpose asks for {request.tokens:,}. Predicted: {fit.longest_safe(LIKELY):,} "
            f"fit, and {fit.longest_safe(HEAVY):,} at worst."
        ),
        "max_num_seqs": (
            f"The purpose asks for {purpose.max_num_seqs}. Predicted, at {TYPICAL_TOKENS:,} tokens "
            f"each: {likely_seqs} of them fit, and {worst_case_seqs} at worst."
        ),
        "enable_prefix_caching": (
            "A later turn reuses the earlier ones."
            if purpose.shares_prefixes
            else "As in the recorded runs. For turns that share a prefix, use the purpose agent."
        ),
    }
