"""Says why each recommended setting has its value."""

from collections.abc import Iterator

from genesis_lab.recommend import caches, evidence, records
from genesis_lab.recommend.candidates import Candidate
from genesis_lab.recommend.choice import PERPLEXITY_BUDGET
from genesis_lab.recommend.drafter import DFLASH, DRAFTER_NAMES, MTP
from genesis_lab.server import synthetic
from genesis_lab.sizing.fit import HEAVY, LIKELY
from genesis_lab.workloads.purposes import TYPICAL_TOKENS

_FIXED_REASONS = {
    "gdn_prefill_backend": "The path that PN59 replaces. Ampere and Ada take it anyway.",
    "tensor_parallel_size": "One shard per GPU. No patch has been served on several GPUs.",
    "language_model_only": "Leaves the vision tower's memory to the cache. --images keeps it.",
    "reasoning_parser": "This model family's parser. It keeps reasoning out of the answer.",
    "tool_call_parser": "This model family's parser. `verify` checks that a tool call is parsed.",
    "enable_auto_tool_choice": "Lets the model decide when to call a tool.",
}


def _cache_quality(chosen: Candidate) -> Iterator[str]:
    cost = chosen.cache_cost
    if cost is None:
        yield "The model's own dtype, which loses nothing."
        return
    if cost.cache != chosen.kv_cache_dtype:
        yield f"This checkpoint makes {chosen.kv_cache_dtype} mean {cost.cache}."
    yield (
        f"It is lossy: the perplexity of {cost.model} changes by {cost.increase:+.1%}, with a 95% "
        f"interval of {cost.low:+.1%} to {cost.high:+.1%} ({cost.run}: real weights, {cost.gpu})."
    )
    if cost.proven_increase > PERPLEXITY_BUDGET:
        yield "That is a high price, paid only because no better cache holds enough."
    yield "That model is small, and no record scores this cache on a large one."


def _cache_speed(chosen: Candidate) -> Iterator[str]:
    drafter = DRAFTER_NAMES[chosen.drafter]
    if speed := evidence.nearest_speed(chosen):
        acceptance = "synthetic acceptance, " if speed.drafter else ""
        yield (
            f"With this cache and {drafter}, the model's shape decoded {speed.tok_s} tok/s at "
            f"{speed.context:,} tokens under {speed.patches} ({speed.run}: dummy INT4 weights, "
            f"{acceptance}one {speed.gpu})."
        )
    else:
        yield f"No record times this model's shape with this cache and {drafter}."
    if caches.has_fast_attention(chosen.request):
        gap = records.cache_speed_gap()
        yield (
            f"At {gap.context:,} tokens, the caches timed in pairs were within {gap.gap:.0%} of "
            f"each other ({gap.run}, on dummy weights), so quality and room decide."
        )


def _speculation(chosen: Candidate) -> Iterator[str]:
    drafter = chosen.drafter
    steps = records.step_times()
    step = steps[drafter]
    if drafter == MTP:
        yield "The config has an MTP layer; leave this out if your checkpoint lacks its weights."
    else:
        yield "The drafter that you named, with the drafts of one of its blocks."
    yield (
        f"A step at {step.context:,} tokens took {step.step_ms:.1f} ms with "
        f"{DRAFTER_NAMES[drafter]} and {steps[None].step_ms:.1f} without ({step.run}: the shape of "
        f"{step.model.removeprefix(synthetic.PREFIX)}, dummy weights, one {step.gpu})."
    )
    yield (
        f"So it pays from {records.step_ratio(drafter):.2f} tokens a step, and decodes "
        f"{records.speedup(drafter):.1f}x as fast at the synthetic {records.acceptance_length():g}."
    )
    if drafter == DFLASH and chosen.request.shape.has("mtp_num_hidden_layers"):
        ratio = records.step_ratio(DFLASH, baseline=MTP)
        yield f"To beat this model's MTP, it must give {ratio:.2f}x as many tokens a step."
    if not evidence.has_shape_of(chosen, step.model):
        yield "No record times your model's shape both with and without a drafter."
    yield "No record has the acceptance of a trained MTP layer or DFlash drafter."


def explain_settings(chosen: Candidate) -> dict[str, str]:
    """Returns a reason for every setting that a candidate may have, by its name."""
    request = chosen.request
    purpose = request.purpose
    likely_seqs = chosen.capacity(LIKELY).max_num_seqs
    worst_case_seqs = chosen.capacity(HEAVY).max_num_seqs
    reasons = _FIXED_REASONS | {
        "kv_cache_dtype": " ".join([*_cache_quality(chosen), *_cache_speed(chosen)]),
        "max_model_len": (
            f"The purpose asks for {request.tokens:,}. Predicted: {chosen.longest_safe[LIKELY]:,} "
            f"fit, and {chosen.longest_safe[HEAVY]:,} at worst."
        ),
        "max_num_seqs": (
            f"The purpose asks for {purpose.max_num_seqs}. Predicted, at {TYPICAL_TOKENS:,} tokens "
            f"each: {likely_seqs} of them fit, and {worst_case_seqs} at worst."
        ),
        "max_num_batched_tokens": (
            "The tokens per step of the recorded runs."
            if "gdn" in request.shape.layer_kinds()
            else "As in the recorded runs of Gemma. A sliding layer keeps two steps in its cache."
        ),
        "enable_prefix_caching": (
            "A later turn reuses the earlier ones."
            if purpose.shares_prefixes
            else "As in the recorded runs. For turns that share a prefix, use the purpose agent."
        ),
    }
    if chosen.drafter:
        reasons["speculative_config"] = " ".join(_speculation(chosen))
    return reasons
