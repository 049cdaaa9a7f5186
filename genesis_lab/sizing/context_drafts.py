"""Says whether GL13 and GL8 would run, as they decide at boot, and counts the memory of GL8."""

from genesis_lab.patches.speculation import _memory, one_state
from genesis_lab.patches.speculation.context import drafts
from genesis_lab.patches.speculation.context._lengths import EXACT_ACCEPTANCE, long_lengths
from genesis_lab.sizing.deployment import Deployment

TOKEN_BYTES = 4


def gdn_states(deployment: Deployment) -> _memory.GdnStates:
    state_dtype = deployment.spec.engine.get("mamba_ssm_cache_dtype", "auto")
    return _memory.GdnStates(
        deployment.model, deployment.dtype_bytes, state_dtype, deployment.prefix_caching
    )


def has_one_state(deployment: Deployment) -> bool:
    model, engine = deployment.model, deployment.spec.engine
    if "GL13" not in deployment.patches or model.setting("model_type") not in one_state.MODEL_TYPES:
        return False
    *_, key_size, value_size = model.gdn()
    drafter = deployment.drafter if deployment.has_draft_model else None
    return (
        0 < deployment.drafts <= one_state.MAX_DRAFTS
        and {key_size, value_size} <= set(one_state.HEAD_SIZES)
        and not (drafter and "gdn" in drafter.layer_kinds())
        and not (engine.get("kv_transfer_config") or engine.get("kv_offloading_size"))
    )


def longest_block(deployment: Deployment) -> int:
    """Returns the most drafts that a step verifies, which is the drafter's depth without GL8."""
    spec, depth = deployment.spec, deployment.drafts
    acceptance = spec.speculation.get("rejection_sample_method", "standard")
    is_on = "GL8" in deployment.patches and spec.features.has_drafter
    if not is_on or acceptance not in EXACT_ACCEPTANCE:
        return depth
    max_drafts = deployment.patches["GL8"][drafts.MAX_DRAFTS.variable]
    has_gdn = "gdn" in deployment.model.layer_kinds()
    if has_gdn:
        max_drafts = min(max_drafts, one_state.MAX_DRAFTS if has_one_state(deployment) else depth)
    longest = max(long_lengths(depth, max_drafts), default=depth)
    if "GL8" in deployment.plan.named:
        return longest
    steps_aside = not has_gdn or _memory.why_not_by_preset(gdn_states(deployment), depth, longest)
    return depth if steps_aside else longest


def own_bytes(deployment: Deployment) -> int:
    """Returns what GL8 takes outside the cache."""
    if longest_block(deployment) == deployment.drafts:
        return 0
    tokens = deployment.max_num_seqs * deployment.max_model_len
    return _memory.OWN_BYTES + (TOKEN_BYTES * tokens if tokens <= _memory.MAX_TOKENS_ON_GPU else 0)
