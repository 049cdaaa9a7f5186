"""Seeded random weights for the tiny models, chosen so that a wrong layer changes the text."""

from pathlib import Path
from typing import Any

Shapes = dict[str, tuple[int, ...]]


def _attention(config: dict[str, Any]) -> Shapes:
    width, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    return {
        "self_attn.q_proj.weight": (queries * (2 if config.get("attn_output_gate") else 1), width),
        "self_attn.k_proj.weight": (keys, width),
        "self_attn.v_proj.weight": (keys, width),
        "self_attn.o_proj.weight": (width, queries),
        "self_attn.q_norm.weight": (head,),
        "self_attn.k_norm.weight": (head,),
    }


def _gdn(config: dict[str, Any]) -> Shapes:
    width, heads = config["hidden_size"], config["linear_num_value_heads"]
    keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    values = heads * config["linear_value_head_dim"]
    return {
        "linear_attn.in_proj_qkv.weight": (2 * keys + values, width),
        "linear_attn.in_proj_z.weight": (values, width),
        "linear_attn.in_proj_b.weight": (heads, width),
        "linear_attn.in_proj_a.weight": (heads, width),
        "linear_attn.conv1d.weight": (2 * keys + values, 1, config["linear_conv_kernel_dim"]),
        "linear_attn.A_log": (heads,),
        "linear_attn.dt_bias": (heads,),
        "linear_attn.norm.weight": (config["linear_value_head_dim"],),
        "linear_attn.out_proj.weight": (width, values),
    }


def _layer(config: dict[str, Any], kind: str, prefix: str) -> Shapes:
    width, inner = config["hidden_size"], config["intermediate_size"]
    layer = {
        "input_layernorm.weight": (width,),
        **(_attention(config) if kind == "full_attention" else _gdn(config)),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (inner, width),
        "mlp.up_proj.weight": (inner, width),
        "mlp.down_proj.weight": (width, inner),
    }
    return {f"{prefix}.{name}": shape for name, shape in layer.items()}


def _mtp(config: dict[str, Any]) -> Shapes:
    width = config["hidden_size"]
    return {
        "mtp.pre_fc_norm_embedding.weight": (width,),
        "mtp.pre_fc_norm_hidden.weight": (width,),
        "mtp.fc.weight": (width, 2 * width),
        **_layer(config, "full_attention", "mtp.layers.0"),
        "mtp.norm.weight": (width,),
    }


def _shapes(config: dict[str, Any]) -> Shapes:
    """In the order of drawing. The MTP layer is last, so the model is the same without it."""
    width = config["hidden_size"]
    table = config["vocab_size"], width
    shapes: Shapes = {
        "model.embed_tokens.weight": table,
        "model.norm.weight": (width,),
        "lm_head.weight": table,
    }
    kinds = config.get("layer_types") or ["full_attention"] * config["num_hidden_layers"]
    for i, kind in enumerate(kinds):
        shapes |= _layer(config, kind, f"model.layers.{i}")
    return shapes | (_mtp(config) if config.get("mtp_num_hidden_layers") else {})


def _guessing_fc(weights: dict[str, Any], layers: int) -> Any:
    """Maps a token's embedding to what the model's feed-forward layers alone make of it.

    That guesses the next token about a third of the time, so some drafts are accepted.
    """
    import numpy as np

    def normed(rows: Any) -> Any:
        return rows / np.sqrt((rows**2).mean(axis=1, keepdims=True))

    embeddings = hidden = weights["model.embed_tokens.weight"].astype(float)
    for layer in range(layers):
        gate, up, down = (
            weights[f"model.layers.{layer}.mlp.{name}_proj.weight"].astype(float).T
            for name in ("gate", "up", "down")
        )
        gates = normed(hidden) @ gate
        hidden = hidden + (gates / (1 + np.exp(-gates)) * (normed(hidden) @ up)) @ down
    from_embedding = np.linalg.lstsq(normed(embeddings), hidden, rcond=None)[0].T
    # The model's hidden state, which is the other half of the input, keeps its random weights.
    from_hidden = weights["mtp.fc.weight"][:, len(from_embedding) :]
    return np.ascontiguousarray(np.hstack([from_embedding, from_hidden]), np.float16)


def write(target: Path, config: dict[str, Any]) -> None:
    import numpy as np
    from safetensors.numpy import save_file

    random = np.random.default_rng(0)

    def weight(name: str, shape: tuple[int, ...]) -> Any:
        # Large embeddings and sharp attention keep the text varied and dependent on its context.
        # With plain small weights it settles on one token, which any attention gets right.
        if name.endswith("A_log"):
            # GDN heads that remember from ten tokens to ten thousand, and so across steps.
            return np.linspace(-9, -2, shape[0])
        if len(shape) == 1:
            # A hybrid model adds one to the weights of its norms, but for the GDN layer's own.
            adds_one = "layer_types" in config and "linear_attn.norm" not in name
            return np.full(shape, (2.0 if "q_norm" in name else 1.0) - adds_one)
        return random.normal(0, 3.0 if "embed_tokens" in name else 0.05, shape)

    weights = {name: weight(name, s).astype(np.float16) for name, s in _shapes(config).items()}
    if config.get("mtp_num_hidden_layers"):
        weights["mtp.fc.weight"] = _guessing_fc(weights, config["num_hidden_layers"])
    save_file(weights, target / "model.safetensors")
