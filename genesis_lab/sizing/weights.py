"""The bytes of a model's weights on one GPU, counted from its config."""

from collections.abc import Iterator

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.quantisation import PLAIN_BITS, bits_of

LAYERS, TABLE, HEAD = "layers", "embedding table", "output head"
DRAFTER, VISION = "drafter", "vision tower"
Counts = Iterator[tuple[str, float]]


def _layer(model: ModelShape, kind: str) -> Counts:
    """Each matrix by its name in a checkpoint, with its weights for one unit of hidden size."""
    if kind == "gdn":
        key_heads, heads, key_size, value_size = model.gdn()
        yield "linear_attn.in_proj_qkv", 2 * key_heads * key_size + heads * value_size
        yield from ((f"linear_attn.{n}", heads * value_size) for n in ("in_proj_z", "out_proj"))
        yield "linear_attn.in_proj_ba", 2 * heads
    else:
        heads, kv_heads, size = model.attention(sliding=kind == "sliding")
        yield "self_attn.q_proj", heads * size * (2 if model.has("attn_output_gate") else 1)
        yield from ((f"self_attn.{n}", kv_heads * size) for n in ("k_proj", "v_proj"))
        yield "self_attn.o_proj", heads * size
    if model.has_experts:
        count, _, width = model.experts()
        yield "mlp.experts.0.up_proj", 3 * count * width
        yield "mlp.router", count
    if model.has("shared_expert_intermediate_size"):
        yield "mlp.shared_expert.up_proj", 3 * model.share("shared_expert_intermediate_size")
    # Gemma has a dense block beside its experts.
    elif not model.has_experts or model.has("enable_moe_block"):
        yield "mlp.up_proj", 3 * model.share("intermediate_size")


def _vision_weights(deployment: Deployment) -> float:
    tower = ModelShape(deployment.config["vision_config"])
    width, inner = tower.size("hidden_size", "embed_dim"), tower.size("intermediate_size")
    # Qwen's tower has two matrices in a feed-forward block and a merger; Gemma's has three.
    merged = width * int(tower.setting("spatial_merge_size", 0)) ** 2
    layer = width * (4 * width + (2 if merged else 3) * inner)
    into_text = merged**2 + (merged or width) * deployment.model.size("hidden_size")
    return (tower.size("depth", "num_hidden_layers") * layer + into_text) / deployment.model.ranks


def _dflash_weights(drafter: ModelShape) -> float:
    """Those that a DFlash drafter has beside its layers. Every rank holds all of them."""
    settings = drafter.setting("dflash_config")
    if not isinstance(settings, dict):
        return 0
    dflash, hidden = ModelShape(settings), drafter.size("hidden_size")
    layers, tapped = drafter.size("num_hidden_layers"), dflash.setting("target_layer_ids")
    # One matrix mixes the hidden states of some of the target's layers.
    count = (len(tapped) if isinstance(tapped, list) else layers) * hidden**2
    if dflash.has("conv_kernel_size"):
        # DFlash2 has two convolutions a layer, each with a matrix that computes its taps.
        taps = 2 * dflash.size("conv_kernel_size") * hidden // dflash.size("conv_group_size")
        count += 2 * layers * taps * hidden
    if dflash.has("selector_rank"):
        # Its selector has two tables of the vocabulary.
        count += (2 * drafter.size("vocab_size") + hidden) * dflash.size("selector_rank")
    return count


def by_part(deployment: Deployment, assumed_bits: float | None = None) -> dict[str, float]:
    """Parts that the GPU does not hold are left out."""
    model, plain_bytes = deployment.model, deployment.number_bytes
    if deployment.spec.engine.get("quantization") == "fp8" and not assumed_bits:
        assumed_bits = None if model.setting("quantization_config") else 8

    def stack(own: ModelShape, prefix: str, kinds: list[str], assumed: float | None) -> float:
        bits = bits_of(own.setting("quantization_config"), assumed)
        layers = ((i, part) for i, kind in enumerate(kinds) for part in _layer(own, kind))
        each = (n * in_bytes(bits(f"{prefix}layers.{i}.{name}")) for i, (name, n) in layers)
        return sum(each) * own.size("hidden_size")

    def in_bytes(bits: float) -> float:
        return plain_bytes if bits == PLAIN_BITS else bits / 8

    hidden, kinds = model.size("hidden_size"), model.layer_kinds()
    table, is_tied = model.size("vocab_size") * hidden / model.ranks, _is_tied(model)
    head_bits = bits_of(model.setting("quantization_config"), assumed_bits)("lm_head")
    # Gemma's small models have one more table, with a row for each layer.
    per_layer = len(kinds) * int(model.setting("hidden_size_per_layer_input", 0)) / hidden
    parts = {
        LAYERS: stack(model, "", kinds, assumed_bits) + table * per_layer * plain_bytes,
        TABLE: 0 if "GL1" in deployment.patches and not is_tied else table * plain_bytes,
        HEAD: 0 if is_tied else table * in_bytes(head_bits),
        VISION: _vision_weights(deployment) * plain_bytes if deployment.has_vision else 0,
    }
    if deployment.mtp_layers:
        mixer = 2 * hidden**2 / model.ranks * plain_bytes
        parts[DRAFTER] = mixer + stack(
            model, "mtp.", ["full"] * deployment.mtp_layers, assumed_bits
        )
    elif drafter := deployment.drafter:
        # Only a whole draft model keeps tables of its own.
        is_whole = deployment.spec.features.speculative_method == "draft_model"
        tables = is_whole * (1 if _is_tied(drafter) else 2) * drafter.size("vocab_size")
        own_tables = tables * drafter.size("hidden_size") / model.ranks * plain_bytes
        layers = stack(drafter, "", drafter.layer_kinds(), None)
        parts[DRAFTER] = own_tables + layers + _dflash_weights(drafter) * plain_bytes
    return {name: size for name, size in parts.items() if size}


def _is_tied(model: ModelShape) -> bool:
    return bool(
        model.setting("tie_word_embeddings", model.setting("model_type", "")[:5] == "gemma")
    )
