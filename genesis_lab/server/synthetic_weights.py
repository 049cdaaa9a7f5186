"""Seeded random weights for the tiny models, chosen so that a wrong layer changes the text."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy import ndarray

Shapes = dict[str, tuple[int, ...]]


def _is_gemma(config: dict[str, Any]) -> bool:
    return "global_head_dim" in config


def _attention_shapes(config: dict[str, Any], layer_type: str) -> Shapes:
    hidden_size = config["hidden_size"]
    head_dim, num_kv_heads = config["head_dim"], config["num_key_value_heads"]
    is_global = _is_gemma(config) and layer_type == "full_attention"
    if is_global:
        head_dim, num_kv_heads = config["global_head_dim"], config["num_global_key_value_heads"]
    q_size = config["num_attention_heads"] * head_dim
    kv_size = num_kv_heads * head_dim
    q_proj_size = 2 * q_size if config.get("attn_output_gate") else q_size
    return {
        "self_attn.q_proj.weight": (q_proj_size, hidden_size),
        "self_attn.k_proj.weight": (kv_size, hidden_size),
        # Gemma's global layers make their values with the keys' weights.
        **({} if is_global else {"self_attn.v_proj.weight": (kv_size, hidden_size)}),
        "self_attn.o_proj.weight": (hidden_size, q_size),
        "self_attn.q_norm.weight": (head_dim,),
        "self_attn.k_norm.weight": (head_dim,),
    }


def _gdn_shapes(config: dict[str, Any]) -> Shapes:
    hidden_size = config["hidden_size"]
    num_v_heads = config["linear_num_value_heads"]
    key_dim = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    value_dim = num_v_heads * config["linear_value_head_dim"]
    return {
        "linear_attn.in_proj_qkv.weight": (2 * key_dim + value_dim, hidden_size),
        "linear_attn.in_proj_z.weight": (value_dim, hidden_size),
        "linear_attn.in_proj_b.weight": (num_v_heads, hidden_size),
        "linear_attn.in_proj_a.weight": (num_v_heads, hidden_size),
        "linear_attn.conv1d.weight": (2 * key_dim + value_dim, 1, config["linear_conv_kernel_dim"]),
        "linear_attn.A_log": (num_v_heads,),
        "linear_attn.dt_bias": (num_v_heads,),
        "linear_attn.norm.weight": (config["linear_value_head_dim"],),
        "linear_attn.out_proj.weight": (hidden_size, value_dim),
    }


def _layer_shapes(config: dict[str, Any], layer_type: str, prefix: str) -> Shapes:
    hidden_size = config["hidden_size"]
    intermediate_size = config["intermediate_size"]
    is_gdn = layer_type == "linear_attention"
    layer = {
        "input_layernorm.weight": (hidden_size,),
        **(_gdn_shapes(config) if is_gdn else _attention_shapes(config, layer_type)),
        "post_attention_layernorm.weight": (hidden_size,),
        "mlp.gate_proj.weight": (intermediate_size, hidden_size),
        "mlp.up_proj.weight": (intermediate_size, hidden_size),
        "mlp.down_proj.weight": (hidden_size, intermediate_size),
    }
    if _is_gemma(config):
        layer["pre_feedforward_layernorm.weight"] = (hidden_size,)
        layer["post_feedforward_layernorm.weight"] = (hidden_size,)
        layer["layer_scalar"] = (1,)
    return {f"{prefix}.{name}": shape for name, shape in layer.items()}


def _mtp_shapes(config: dict[str, Any]) -> Shapes:
    hidden_size = config["hidden_size"]
    return {
        "mtp.pre_fc_norm_embedding.weight": (hidden_size,),
        "mtp.pre_fc_norm_hidden.weight": (hidden_size,),
        "mtp.fc.weight": (hidden_size, 2 * hidden_size),
        **_layer_shapes(config, "full_attention", "mtp.layers.0"),
        "mtp.norm.weight": (hidden_size,),
    }


def _dflash_shapes(config: dict[str, Any]) -> Shapes:
    hidden_size = config["hidden_size"]
    num_inputs = len(config["dflash_config"]["target_layer_ids"])
    shapes: Shapes = {
        "fc.weight": (hidden_size, num_inputs * hidden_size),
        "hidden_norm.weight": (hidden_size,),
        "norm.weight": (hidden_size,),
    }
    for i, layer_type in enumerate(config["layer_types"]):
        shapes |= _layer_shapes(config, layer_type, f"layers.{i}")
    return shapes


def _model_shapes(config: dict[str, Any]) -> Shapes:
    """Returns every weight's shape, in the order in which the weights are drawn.

    The MTP layer is last, so the rest of the model is the same without it.
    """
    if "dflash_config" in config:
        return _dflash_shapes(config)
    hidden_size = config["hidden_size"]
    embedding_shape = config["vocab_size"], hidden_size
    shapes: Shapes = {
        "model.embed_tokens.weight": embedding_shape,
        "model.norm.weight": (hidden_size,),
        "lm_head.weight": embedding_shape,
    }
    layer_types = config.get("layer_types") or ["full_attention"] * config["num_hidden_layers"]
    for i, layer_type in enumerate(layer_types):
        shapes |= _layer_shapes(config, layer_type, f"model.layers.{i}")
    if config.get("mtp_num_hidden_layers"):
        shapes |= _mtp_shapes(config)
    return shapes


def _fit_mtp_fc(weights: dict[str, "ndarray"], num_layers: int) -> "ndarray":
    """Returns an `mtp.fc` that maps an embedding to what the MLP layers alone make of it.

    That guesses the next token about a third of the time, so some drafts are accepted.
    """
    import numpy as np

    def rms_norm(rows: "ndarray") -> "ndarray":
        normed: ndarray = rows / np.sqrt((rows**2).mean(axis=1, keepdims=True))
        return normed

    embeddings = hidden = weights["model.embed_tokens.weight"].astype(float)
    for layer in range(num_layers):
        gate, up, down = (
            weights[f"model.layers.{layer}.mlp.{name}_proj.weight"].astype(float).T
            for name in ("gate", "up", "down")
        )
        gates = rms_norm(hidden) @ gate
        silu = gates / (1 + np.exp(-gates))
        hidden = hidden + (silu * (rms_norm(hidden) @ up)) @ down
    from_embedding = np.linalg.lstsq(rms_norm(embeddings), hidden, rcond=None)[0].T
    # The model's hidden state, which is the other half of the input, keeps its random weights.
    from_hidden = weights["mtp.fc.weight"][:, len(from_embedding) :]
    return np.ascontiguousarray(np.hstack([from_embedding, from_hidden]), np.float16)


def write(target: Path, config: dict[str, Any]) -> None:
    """Writes the weights of this config to `model.safetensors` in the folder `target`."""
    import numpy as np
    from safetensors.numpy import save_file

    rng = np.random.default_rng(0)

    def initial_weight(name: str, shape: tuple[int, ...]) -> "ndarray":
        # Large embeddings and sharp attention keep the text varied and dependent on its context.
        # With plain small weights it settles on one token, which any attention gets right.
        if name.endswith("A_log"):
            # GDN heads that remember from ten tokens to ten thousand, and so across steps.
            return np.linspace(-9, -2, shape[0])
        if len(shape) == 1:
            # A hybrid model adds one to the weights of its norms, but for the GDN layer's own.
            adds_one = "linear_num_key_heads" in config and "linear_attn.norm" not in name
            scale = 2.0 if "q_norm" in name else 1.0
            if _is_gemma(config) and "q_norm" in name:
                # Gemma leaves the scaling of scores to this norm.
                scale /= shape[0] ** 0.5
            return np.full(shape, scale - 1 if adds_one else scale)
        # Gemma multiplies its embeddings by the root of their size.
        std = 3.0 if "embed_tokens" in name and not _is_gemma(config) else 0.05
        return rng.normal(0, std, shape)

    weights = {
        name: initial_weight(name, shape).astype(np.float16)
        for name, shape in _model_shapes(config).items()
    }
    if config.get("mtp_num_hidden_layers"):
        weights["mtp.fc.weight"] = _fit_mtp_fc(weights, config["num_hidden_layers"])
    save_file(weights, target / "model.safetensors")
