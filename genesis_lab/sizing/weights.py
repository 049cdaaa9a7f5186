"""Counts the bytes of a model's weights on one GPU, from its config."""

from collections.abc import Iterator

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.patches.speculation._drafter_layers import (
    BITS_VARIABLE,
    GROUP_SIZES,
    MIN_WEIGHTS_VARIABLE,
)
from genesis_lab.sizing import cheap_heads
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.quantisation import UNQUANTISED_BITS, bits_by_layer

LAYERS = "layers"
EMBEDDING = "embedding table"
HEAD = "output head"
DRAFTER = "drafter"
VISION = "vision tower"


def _layer_matrices(model: ModelShape, kind: str) -> Iterator[tuple[str, float]]:
    """Yields each matrix's name in a checkpoint, and its weights per unit of hidden size."""
    if kind == "gdn":
        num_k_heads, num_v_heads, head_k_dim, head_v_dim = model.gdn()
        value_dim = num_v_heads * head_v_dim
        yield "linear_attn.in_proj_qkv", 2 * num_k_heads * head_k_dim + value_dim
        yield "linear_attn.in_proj_z", value_dim
        yield "linear_attn.out_proj", value_dim
        yield "linear_attn.in_proj_ba", 2 * num_v_heads
    else:
        num_heads, num_kv_heads, head_size = model.attention(sliding=kind == "sliding")
        q_size = num_heads * head_size
        yield "self_attn.q_proj", 2 * q_size if model.has("attn_output_gate") else q_size
        yield "self_attn.k_proj", num_kv_heads * head_size
        yield "self_attn.v_proj", num_kv_heads * head_size
        yield "self_attn.o_proj", q_size
    if model.has_experts:
        num_experts, _, width = model.experts()
        yield "mlp.experts.0.up_proj", 3 * num_experts * width
        yield "mlp.router", num_experts
    if model.has("shared_expert_intermediate_size"):
        yield "mlp.shared_expert.up_proj", 3 * model.share("shared_expert_intermediate_size")
    # Gemma has a dense block beside its experts.
    elif not model.has_experts or model.has("enable_moe_block"):
        yield "mlp.up_proj", 3 * model.share("intermediate_size")


def _bytes_per_weight(bits: float, dtype_bytes: float) -> float:
    return dtype_bytes if bits == UNQUANTISED_BITS else bits / 8


def _layers_bytes(
    model: ModelShape,
    kinds: list[str],
    dtype_bytes: int,
    assumed_bits: float | None = None,
    prefix: str = "",
    dense_bytes: float | None = None,
) -> float:
    """Returns the bytes of a stack of layers, whose names in the checkpoint start with `prefix`.

    `dense_bytes` replaces `dtype_bytes` outside the experts and their router.
    """
    layer_bits = bits_by_layer(model.setting("quantization_config"), assumed_bits)
    total = 0.0
    for i, kind in enumerate(kinds):
        for name, count in _layer_matrices(model, kind):
            is_routed = name.startswith(("mlp.experts", "mlp.router"))
            unquantised_bytes = dtype_bytes if is_routed else dense_bytes or dtype_bytes
            bits = layer_bits(f"{prefix}layers.{i}.{name}")
            total += count * _bytes_per_weight(bits, unquantised_bytes)
    return total * model.size("hidden_size")


def _has_tied_embeddings(model: ModelShape) -> bool:
    is_gemma = model.setting("model_type", "")[:5] == "gemma"
    return bool(model.setting("tie_word_embeddings", is_gemma))


def _count_vision_weights(deployment: Deployment) -> float:
    tower = ModelShape(deployment.config["vision_config"])
    width = tower.size("hidden_size", "embed_dim")
    intermediate_size = tower.size("intermediate_size")
    # Qwen's tower has two matrices in a feed-forward block and a merger; Gemma's has three.
    merger_width = width * int(tower.setting("spatial_merge_size", 0)) ** 2
    mlp_matrices = 2 if merger_width else 3
    per_layer = width * (4 * width + mlp_matrices * intermediate_size)
    projector = merger_width**2 + (merger_width or width) * deployment.model.size("hidden_size")
    num_layers = tower.size("depth", "num_hidden_layers")
    return (num_layers * per_layer + projector) / deployment.model.ranks


def _dflash_bytes(drafter: ModelShape, dtype_bytes: int, dense_bytes: float) -> float:
    """Returns the bytes that a DFlash drafter has beside its layers. Every rank holds them all."""
    dflash_config = drafter.setting("dflash_config")
    if not isinstance(dflash_config, dict):
        return 0
    dflash = ModelShape(dflash_config)
    hidden_size = drafter.size("hidden_size")
    num_layers = drafter.size("num_hidden_layers")
    # One matrix mixes the hidden states of some of the target's layers.
    target_layer_ids = dflash.setting("target_layer_ids")
    num_target_layers = len(target_layer_ids) if isinstance(target_layer_ids, list) else num_layers
    count = num_target_layers * hidden_size**2
    if dflash.has("conv_kernel_size"):
        # DFlash2 has two convolutions per layer, each with a matrix that computes its taps.
        taps = 2 * dflash.size("conv_kernel_size") * hidden_size // dflash.size("conv_group_size")
        count += 2 * num_layers * taps * hidden_size
    total = count * dense_bytes
    if dense_bytes != dtype_bytes:
        # vLLM keeps a second copy of the key and value projections, which GL6 leaves as it is.
        _, num_kv_heads, head_size = drafter.attention(sliding=False)
        total += 2 * num_layers * num_kv_heads * head_size * hidden_size * dtype_bytes
    if dflash.has("selector_rank"):
        # Its selector has two tables of the vocabulary.
        selector_rows = 2 * drafter.size("vocab_size") + hidden_size
        total += selector_rows * dflash.size("selector_rank") * dtype_bytes
    return total


def _drafter_dense_bytes(deployment: Deployment) -> float:
    """Returns the bytes of a drafter's weight that its checkpoint does not quantise."""
    settings = deployment.patches.get("GL6")
    if settings is None or deployment.weights_may_change or deployment.dtype_bytes != 2:
        return deployment.dtype_bytes
    # GL6 goes layer by layer. The attention's output stands for the smallest that matters.
    drafter = deployment.drafter or deployment.model
    num_heads, _, head_size = drafter.attention(sliding=False)
    if num_heads * head_size * drafter.size("hidden_size") < settings[MIN_WEIGHTS_VARIABLE]:
        return deployment.dtype_bytes
    bits = int(settings[BITS_VARIABLE])
    return bits / 8 + deployment.dtype_bytes / GROUP_SIZES[bits]


def _drafter_bytes(deployment: Deployment, assumed_bits: float | None, dense_bytes: float) -> float:
    """Returns the bytes of the MTP layers or of a separate drafter, or 0 if there is neither."""
    model = deployment.model
    dtype_bytes = deployment.dtype_bytes
    if deployment.mtp_layers:
        fc_bytes = 2 * model.size("hidden_size") ** 2 / model.ranks * dense_bytes
        kinds = ["full"] * deployment.mtp_layers
        return fc_bytes + _layers_bytes(
            model, kinds, dtype_bytes, assumed_bits, "mtp.", dense_bytes
        )

    drafter = deployment.drafter
    if drafter is None:
        return 0
    table_bytes = 0.0
    # Only a whole draft model keeps an embedding table and an output head of its own.
    if deployment.has_draft_model:
        num_tables = 1 if _has_tied_embeddings(drafter) else 2
        table_weights = num_tables * drafter.size("vocab_size") * drafter.size("hidden_size")
        table_bytes = table_weights / model.ranks * dtype_bytes
    layers_bytes = _layers_bytes(
        drafter, drafter.layer_kinds(), dtype_bytes, dense_bytes=dense_bytes
    )
    return table_bytes + layers_bytes + _dflash_bytes(drafter, dtype_bytes, dense_bytes)


def loading_bytes(deployment: Deployment, assumed_bits: float | None = None) -> float:
    """Returns what a drafter takes only while it loads.

    MTP and DFlash make an embedding table and a head, and only then swap them for the target's.
    GL6 rounds their layers later still.
    """
    method = deployment.spec.features.speculative_method
    if not (deployment.mtp_layers or (deployment.drafter and method == "dflash")):
        return 0
    model, dtype_bytes = deployment.model, deployment.dtype_bytes
    table_bytes = model.size("vocab_size") * model.size("hidden_size") / model.ranks * dtype_bytes
    as_loaded = _drafter_bytes(deployment, assumed_bits, dtype_bytes)
    as_served = _drafter_bytes(deployment, assumed_bits, _drafter_dense_bytes(deployment))
    return 2 * table_bytes + as_loaded - as_served


def _rotary_bytes(model: ModelShape, dtype_bytes: int) -> float:
    """Returns the tables of cosines and sines: one for each head size, with a row per position."""
    kinds = set(model.layer_kinds()) - {"gdn"}
    head_sizes = {model.attention(sliding=kind == "sliding")[2] for kind in kinds}
    columns = sum(head_sizes) * float(model.setting("partial_rotary_factor", 1))
    return int(model.setting("max_position_embeddings", 0)) * columns * dtype_bytes


def rotary_bytes(deployment: Deployment) -> float:
    """Returns what vLLM builds beside the checkpoint's weights, and counts among them."""
    models = filter(None, [deployment.model, deployment.drafter])
    return sum(_rotary_bytes(model, deployment.dtype_bytes) for model in models)


def bytes_by_part(deployment: Deployment, assumed_bits: float | None = None) -> dict[str, float]:
    """Returns the bytes of each part of the weights. Parts that are not on the GPU are left out."""
    model = deployment.model
    dtype_bytes = deployment.dtype_bytes
    if deployment.spec.engine.get("quantization") == "fp8" and not assumed_bits:
        assumed_bits = None if model.setting("quantization_config") else 8

    hidden_size = model.size("hidden_size")
    kinds = model.layer_kinds()
    table_weights = model.size("vocab_size") * hidden_size / model.ranks
    is_tied = _has_tied_embeddings(model)
    head_is_on_host = cheap_heads.head_is_on_host(deployment)
    embedding_is_on_host = head_is_on_host if is_tied else "GL1" in deployment.patches
    layer_bits = bits_by_layer(model.setting("quantization_config"), assumed_bits)
    # Gemma's small models have one more table, with a row for each layer.
    extra_tables = len(kinds) * int(model.setting("hidden_size_per_layer_input", 0)) / hidden_size
    extra_table_bytes = table_weights * extra_tables * dtype_bytes
    parts = {
        LAYERS: _layers_bytes(model, kinds, dtype_bytes, assumed_bits) + extra_table_bytes,
        EMBEDDING: 0 if embedding_is_on_host else table_weights * dtype_bytes,
        HEAD: 0
        if is_tied or head_is_on_host
        else table_weights * _bytes_per_weight(layer_bits("lm_head"), dtype_bytes),
        VISION: _count_vision_weights(deployment) * dtype_bytes if deployment.has_vision else 0,
        DRAFTER: _drafter_bytes(deployment, assumed_bits, _drafter_dense_bytes(deployment)),
    }
    return {name: size for name, size in parts.items() if size}
