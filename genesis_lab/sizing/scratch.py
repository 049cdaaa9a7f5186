"""The memory that a step works in, counted from the tensors that are alive at its peak."""

from genesis_kernels.turboquant.layout import PRESETS
from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.attention.turboquant import prefill
from genesis_lab.sizing.deployment import Deployment

# Stock's continued prefill handles a step this short in its decode kernel.
SHORT_STEP = 128
# The prompt's log-probabilities, which vLLM's sizing asks for, come in pieces of this many rows.
LOGPROB_ROWS = 1024
DECODE_SPLITS = 32


def _unpacked_token(deployment: Deployment) -> int:
    """Bytes of one token's keys, or its values, in 16 bits."""
    _, kv_heads, size = deployment.model.attention()
    return 2 * kv_heads * size


def _continues_as_stock(deployment: Deployment) -> bool:
    is_turboquant = deployment.cache_type in PRESETS
    return is_turboquant and "P38" not in deployment.patches and deployment.step > SHORT_STEP


def workspace(deployment: Deployment, max_model_len: int, block_tokens: int) -> int:
    """What a TurboQuant backend reserves at boot."""
    if deployment.cache_type not in PRESETS:
        return 0
    heads, kv_heads, size = deployment.model.attention()
    if chosen := deployment.patches.get("P38"):
        window = prefill.window_tokens(kv_heads, size, max_model_len, chosen)
        keys = window * _unpacked_token(deployment)
        return 2 * keys + max(keys, 2 * deployment.step * heads * size)
    rounded = -(-(max_model_len - 1) // block_tokens) * block_tokens
    decode = 4 * deployment.sequences * heads * DECODE_SPLITS * (size + 1)
    return max(decode, 2 * rounded * _unpacked_token(deployment) * _continues_as_stock(deployment))


def growth(deployment: Deployment) -> int:
    """Bytes that stock's continued prefill allocates for each cached token.

    They are the keys, the values, a cast of either, and the rotation of coded keys.
    """
    if not _continues_as_stock(deployment):
        return 0
    casts = deployment.spec.engine.get("dtype") not in ("float16", "half")
    rotates = PRESETS[deployment.cache_type][0] < 8
    return (2 + casts + rotates) * _unpacked_token(deployment)


def _in_bytes(deployment: Deployment, numbers_a_token: float) -> float:
    """With the residual, the layer's input and its output."""
    numbers = numbers_a_token + 3 * deployment.model.size("hidden_size")
    return numbers * deployment.step * deployment.number_bytes


def in_attention(deployment: Deployment) -> float:
    heads, kv_heads, size = deployment.model.attention()
    # The projection with its gate, the normed query and gate, the output, and stock's two copies.
    queries = (5 if deployment.model.has("attn_output_gate") else 3) + _continues_as_stock(
        deployment
    )
    return _in_bytes(deployment, (queries * heads + 3 * kv_heads) * size)


def _in_gdn(deployment: Deployment) -> float:
    key_heads, heads, key_size, value_size = deployment.model.gdn()
    keys, values = key_heads * key_size, heads * value_size
    # Stock's temporaries are each chunk's state, w, u, new values, and two matrices.
    stocks = values * key_size / 64 + heads * key_size + 2 * values + 64 * heads
    kernel = 64 * heads if "PN59" in deployment.patches else stocks
    return _in_bytes(deployment, 4 * keys + 5 * values + kernel)


def _in_feed_forward(deployment: Deployment) -> float:
    model = deployment.model
    if model.has_experts:
        _, used, width = model.experts()
        return _in_bytes(deployment, used * (max(2 * width, model.size("hidden_size")) + width))
    is_uncompiled = "gdn" in model.layer_kinds() or deployment.spec.engine.get("enforce_eager")
    in_place = ("PN12" if is_uncompiled else "PN25") in deployment.patches
    in_place &= model.setting("hidden_act") == "silu"
    # vLLM's profile of the 27B shape, which skips attention, shows three more hidden states here.
    states = 3 * model.size("hidden_size")
    return _in_bytes(deployment, (2 if in_place else 3) * model.share("intermediate_size") + states)


def _in_vision(deployment: Deployment) -> float:
    """For the largest image: 16,384 tokens where patches merge, as in Qwen, or else a step's."""
    tower = ModelShape(deployment.config["vision_config"])
    merged = int(tower.setting("spatial_merge_size", 0)) ** 2
    patches = 16384 * merged or deployment.step * int(tower.setting("pooling_kernel_size", 1)) ** 2
    inner = 2 * tower.size("intermediate_size") / deployment.model.ranks
    return patches * (inner + 4 * tower.size("hidden_size", "embed_dim")) * deployment.number_bytes


def of_a_step(deployment: Deployment) -> dict[str, float]:
    """By site, for a full step of text at the start of a prompt."""
    peaks = {"attention": in_attention(deployment), "ffn": _in_feed_forward(deployment)}
    if "gdn" in deployment.model.layer_kinds():
        peaks["gdn"] = _in_gdn(deployment)
    return peaks


def at_sizing(deployment: Deployment) -> float:
    """The peak that vLLM measures before it sizes the cache."""
    vocabulary = deployment.model.size("vocab_size")
    # Sampling keeps about five float32 copies of the logits.
    peaks = [20.0 * min(deployment.sequences, deployment.step) * vocabulary]
    if deployment.spec.engine.get("max_logprobs") != 0:
        logits = min(LOGPROB_ROWS, deployment.step) * vocabulary
        states = deployment.step * deployment.model.size("hidden_size")
        peaks.append((logits + states) * deployment.number_bytes)
    if deployment.has_vision:
        peaks.append(_in_vision(deployment))
    return max(*peaks, *of_a_step(deployment).values())
