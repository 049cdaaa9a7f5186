"""Counts the memory that a step works in, from the tensors that are alive at its peak."""

from genesis_kernels.attention.geometry import FLASH_ATTENTION_MAX_HEAD_SIZE
from genesis_kernels.turboquant.layout import PRESETS
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.attention.turboquant import prefill
from genesis_lab.sizing.deployment import Deployment

# Stock's continued prefill handles a step this short in its decode kernel.
SHORT_STEP_TOKENS = 128
# The prompt's log-probabilities, which vLLM's sizing asks for, come in pieces of this many rows.
LOGPROB_ROWS = 1024
DECODE_SPLITS = 32
# GL3 gives a short prefill so many splits. On a 3090, a decode step's take less memory.
SHORT_STEP_SPLITS = 4
GDN_CHUNK_TOKENS = 64
# The largest image where patches merge, as in Qwen.
MAX_IMAGE_TOKENS = 16384
# These two are from the allowance arms of data/boot-memory.json.
SECOND_SITE_FRACTION = 0.5
DFLASH_OWN_STATES = 2


def _dequantised_bytes_per_token(deployment: Deployment) -> int:
    """Returns the bytes of one token's keys, or of its values, in 16 bits."""
    _, num_kv_heads, head_size = deployment.model.attention()
    return 2 * num_kv_heads * head_size


def _uses_stock_continued_prefill(deployment: Deployment) -> bool:
    return (
        deployment.cache_type in PRESETS
        and "P38" not in deployment.patches
        and deployment.model.attention()[2] <= FLASH_ATTENTION_MAX_HEAD_SIZE
        and deployment.max_num_batched_tokens > SHORT_STEP_TOKENS
    )


def workspace_bytes(deployment: Deployment, max_model_len: int, block_tokens: int) -> int:
    """Returns what a TurboQuant backend reserves at boot, or 0 with another cache type."""
    if deployment.cache_type not in PRESETS:
        return 0
    num_heads, num_kv_heads, head_size = deployment.model.attention()
    if head_size > FLASH_ATTENTION_MAX_HEAD_SIZE:
        return 0
    bytes_per_token = _dequantised_bytes_per_token(deployment)
    if settings := deployment.patches.get("P38"):
        window_tokens = prefill.window_tokens(num_kv_heads, head_size, max_model_len, settings)
        key_bytes = window_tokens * bytes_per_token
        query_bytes = 2 * deployment.max_num_batched_tokens * num_heads * head_size
        return 2 * key_bytes + max(key_bytes, query_bytes)

    decode_bytes = 4 * deployment.max_num_seqs * num_heads * DECODE_SPLITS * (head_size + 1)
    if not _uses_stock_continued_prefill(deployment):
        return decode_bytes
    cached_tokens = -(-(max_model_len - 1) // block_tokens) * block_tokens
    return max(decode_bytes, 2 * cached_tokens * bytes_per_token)


def bytes_per_cached_token(deployment: Deployment) -> int:
    """Returns the bytes that stock's continued prefill allocates per cached token.

    They are the keys, the values, a cast of either, and the rotation of coded keys.
    """
    if not _uses_stock_continued_prefill(deployment):
        return 0
    key_bits, _ = PRESETS[deployment.cache_type]
    copies = 2
    if deployment.spec.engine.get("dtype") not in ("float16", "half"):
        copies += 1
    if key_bits < 8:
        copies += 1
    return copies * _dequantised_bytes_per_token(deployment)


def _step_bytes(deployment: Deployment, elements_per_token: float) -> float:
    """Returns a full step's bytes, with the residual, the layer's input and its output added."""
    elements = elements_per_token + 3 * deployment.model.size("hidden_size")
    return elements * deployment.max_num_batched_tokens * deployment.dtype_bytes


def split_bytes(deployment: Deployment) -> int:
    """Returns the most that GL3's partial results take: float32 at most, with a log-sum-exp."""
    if "GL3" not in deployment.patches:
        return 0
    num_heads, _, head_size = deployment.model.attention()
    return 4 * SHORT_STEP_SPLITS * SHORT_STEP_TOKENS * num_heads * (head_size + 1)


def attention_peak(deployment: Deployment) -> float:
    """Returns the peak bytes of an attention layer, without what grows with the cached tokens."""
    num_heads, num_kv_heads, head_size = deployment.model.attention()
    # The projection with its gate, the normed query and gate, the output, and stock's two copies.
    query_copies = 5 if deployment.model.has("attn_output_gate") else 3
    if _uses_stock_continued_prefill(deployment):
        query_copies += 1
    elements_per_token = (query_copies * num_heads + 3 * num_kv_heads) * head_size
    return _step_bytes(deployment, elements_per_token) + split_bytes(deployment)


def _gdn_peak(deployment: Deployment) -> float:
    num_k_heads, num_v_heads, head_k_dim, head_v_dim = deployment.model.gdn()
    key_dim = num_k_heads * head_k_dim
    value_dim = num_v_heads * head_v_dim
    temporaries: float = GDN_CHUNK_TOKENS * num_v_heads
    if "PN59" not in deployment.patches:
        # Stock's temporaries are each chunk's state, w, u, new values, and two matrices.
        chunk_state = value_dim * head_k_dim / GDN_CHUNK_TOKENS
        temporaries += chunk_state + num_v_heads * head_k_dim + 2 * value_dim
    return _step_bytes(deployment, 4 * key_dim + 5 * value_dim + temporaries)


def _feed_forward_peak(deployment: Deployment) -> float:
    model = deployment.model
    if model.has_experts:
        _, experts_per_token, width = model.experts()
        elements_per_expert = max(2 * width, model.size("hidden_size")) + width
        return _step_bytes(deployment, experts_per_token * elements_per_expert)
    is_uncompiled = "gdn" in model.layer_kinds() or deployment.spec.engine.get("enforce_eager")
    in_place_patch = "PN12" if is_uncompiled else "PN25"
    is_in_place = in_place_patch in deployment.patches and model.setting("hidden_act") == "silu"
    activations = (2 if is_in_place else 3) * model.share("intermediate_size")
    # vLLM's profile of the 27B shape, which skips attention, shows three more hidden states here.
    hidden_states = 3 * model.size("hidden_size")
    return _step_bytes(deployment, activations + hidden_states)


def _vision_peak(deployment: Deployment) -> float:
    """Returns the peak bytes for the largest image. Unless patches merge, it fills one step."""
    tower = ModelShape(deployment.config["vision_config"])
    merge_size = int(tower.setting("spatial_merge_size", 0))
    if merge_size:
        image_patches = MAX_IMAGE_TOKENS * merge_size**2
    else:
        pooling_size = int(tower.setting("pooling_kernel_size", 1))
        image_patches = deployment.max_num_batched_tokens * pooling_size**2
    activations = 2 * tower.size("intermediate_size") / deployment.model.ranks
    hidden_states = 5 * tower.size("hidden_size", "embed_dim")
    return image_patches * (activations + hidden_states) * deployment.dtype_bytes


def step_peaks(deployment: Deployment) -> dict[str, float]:
    """Returns the peak bytes by site, for a full step of text at the start of a prompt."""
    peaks = {"attention": attention_peak(deployment), "ffn": _feed_forward_peak(deployment)}
    if "gdn" in deployment.model.layer_kinds():
        peaks["gdn"] = _gdn_peak(deployment)
    return peaks


def _logits_peak(deployment: Deployment) -> float:
    vocab_size = deployment.model.size("vocab_size")
    step_tokens = deployment.max_num_batched_tokens
    # Sampling keeps about five float32 copies of the logits.
    peaks = [20.0 * min(deployment.max_num_seqs, step_tokens) * vocab_size]
    if deployment.spec.engine.get("max_logprobs") != 0:
        logits = min(LOGPROB_ROWS, step_tokens) * vocab_size
        hidden_states = step_tokens * deployment.model.size("hidden_size")
        peaks.append((logits + hidden_states) * deployment.dtype_bytes)
    return max(peaks)


def _drafter_input_bytes(deployment: Deployment) -> int:
    """Returns the target's hidden states that a step holds on to for a DFlash drafter."""
    dflash_config = deployment.drafter and deployment.drafter.setting("dflash_config")
    layer_ids = dflash_config.get("target_layer_ids") if isinstance(dflash_config, dict) else None
    if not isinstance(layer_ids, list):
        return 0
    elements = deployment.max_num_batched_tokens * deployment.model.size("hidden_size")
    return (len(layer_ids) + DFLASH_OWN_STATES) * elements * deployment.dtype_bytes


def forward_peak(deployment: Deployment) -> float:
    """Returns the peak bytes of a step of text or of an image, without its logits."""
    step_peak = max(step_peaks(deployment).values()) + _drafter_input_bytes(deployment)
    vision_peak = _vision_peak(deployment) if deployment.has_vision else 0
    return max(step_peak, vision_peak)


def profile_run_peak(deployment: Deployment) -> float:
    """Returns the peak bytes that vLLM measures before it sizes the KV cache."""
    return max(_logits_peak(deployment), forward_peak(deployment))


def headroom_bytes(deployment: Deployment) -> float:
    """Returns what an extensible cache leaves for a step: its peak, or what torch reserved for it.

    The allocator can use little of one site's freed blocks at the next, so the logits, the largest
    site and a part of the second add up. An image counts only in the peak.
    """
    largest, second, *_ = sorted(step_peaks(deployment).values(), reverse=True)
    reserved = _logits_peak(deployment) + largest + SECOND_SITE_FRACTION * second
    return max(profile_run_peak(deployment), reserved)
