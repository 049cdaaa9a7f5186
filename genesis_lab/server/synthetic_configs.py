"""The `config.json` of each synthetic model. The large ones have a released model's sizes."""

from typing import Any

Config = dict[str, Any]

_ATTENTION = [f"self_attn.{name}_proj" for name in ("q", "k", "v", "o")]
_GDN = [f"linear_attn.{name}" for name in ("in_proj_qkv", "in_proj_z", "out_proj")]
_MLP = [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
_EXPERTS = ["mlp.experts", *(f"mlp.shared_expert.{name}_proj" for name in ("gate", "up", "down"))]
_GDN_GATES = r".*in_proj_(a|b|ba)$"
_MTP_FC = r".*mtp\.fc$"
_WHOLE_MTP = r".*mtp\..*"
_COMMON = {
    "dtype": "bfloat16",
    "eos_token_id": 1,
    "head_dim": 256,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}


def _without(config: Config, *keys: str) -> Config:
    return {key: value for key, value in config.items() if key not in keys}


def _int4(modules: list[str], unquantised: tuple[str, ...] = ()) -> Config:
    """Returns a GPTQ config for these modules, except those that match `unquantised`."""
    scheme = {
        "quant_method": "gptq",
        "bits": 4,
        "group_size": 128,
        "sym": True,
        "desc_act": False,
        "dynamic": {f"-:{pattern}": {} for pattern in unquantised},
        "modules_in_block_to_quantize": modules,
    }
    return {"quantization_config": scheme}


def _layer_types(num_layers: int, other_type: str, full_every: int) -> list[str]:
    return [
        "full_attention" if (layer + 1) % full_every == 0 else other_type
        for layer in range(num_layers)
    ]


_QWEN_27B_BF16: Config = _COMMON | {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 64,
    "layer_types": _layer_types(64, "linear_attention", full_every=4),
    "mtp_num_hidden_layers": 1,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "attn_output_gate": True,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "mamba_ssm_dtype": "float32",
    "max_position_embeddings": 262144,
    "partial_rotary_factor": 0.25,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
    "vocab_size": 248320,
}
QWEN_27B_INT4 = _QWEN_27B_BF16 | _int4(_ATTENTION + _GDN + _MLP, (_GDN_GATES, _MTP_FC))
QWEN_27B_BF16_MTP = _QWEN_27B_BF16 | _int4(_ATTENTION + _GDN + _MLP, (_GDN_GATES, _WHOLE_MTP))

# By the token's text, its id at the end of Qwen's vocabulary.
VISION_TOKENS = {
    "<|vision_start|>": 248053,
    "<|vision_end|>": 248054,
    "<|image_pad|>": 248056,
    "<|video_pad|>": 248057,
}
_PATCHES = {"patch_size": 16, "temporal_patch_size": 2}
QWEN_27B_VISION = {
    "architectures": ["Qwen3_5ForConditionalGeneration"],
    "model_type": "qwen3_5",
    "dtype": "bfloat16",
    "tie_word_embeddings": False,
    "vision_start_token_id": VISION_TOKENS["<|vision_start|>"],
    "vision_end_token_id": VISION_TOKENS["<|vision_end|>"],
    "image_token_id": VISION_TOKENS["<|image_pad|>"],
    "video_token_id": VISION_TOKENS["<|video_pad|>"],
    "text_config": _without(_QWEN_27B_BF16, "architectures")
    | {
        "rope_parameters": _QWEN_27B_BF16["rope_parameters"]
        | {"mrope_interleaved": True, "mrope_section": [11, 11, 10]}
    },
    "vision_config": {
        "model_type": "qwen3_5",
        "depth": 27,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "hidden_act": "gelu_pytorch_tanh",
        "num_heads": 16,
        "num_position_embeddings": 2304,
        "out_hidden_size": _QWEN_27B_BF16["hidden_size"],
        "spatial_merge_size": 2,
        "deepstack_visual_indexes": [],
        **_PATCHES,
    },
    **_int4(_ATTENTION + _GDN + _MLP, (_GDN_GATES, _MTP_FC, r".*visual.*")),
}
_PROCESSOR = _PATCHES | {"merge_size": 2, "processor_class": "Qwen3VLProcessor"}
# By file. The edges count pixels, and the longest decides how much memory vLLM keeps for images.
VISION_PROCESSORS = {
    "preprocessor_config.json": {
        **_PROCESSOR,
        "image_processor_type": "Qwen2VLImageProcessor",
        "size": {"shortest_edge": 2**16, "longest_edge": 2**24},
    },
    "video_preprocessor_config.json": {
        **_PROCESSOR,
        "video_processor_type": "Qwen3VLVideoProcessor",
        "size": {"shortest_edge": 2**12, "longest_edge": 3 * 2**23},
    },
}

QWEN_35B_BF16 = _without(_QWEN_27B_BF16, "intermediate_size") | {
    "architectures": ["Qwen3_5MoeForCausalLM"],
    "model_type": "qwen3_5_moe_text",
    "num_hidden_layers": 40,
    "layer_types": _layer_types(40, "linear_attention", full_every=4),
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "linear_num_value_heads": 32,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
QWEN_35B_INT4 = QWEN_35B_BF16 | _int4(_ATTENTION + _GDN + _EXPERTS, (_GDN_GATES, _MTP_FC))

GEMMA_31B_INT4 = {
    **_without(_COMMON, "hidden_act"),
    "architectures": ["Gemma4ForCausalLM"],
    "model_type": "gemma4_text",
    "num_hidden_layers": 60,
    "layer_types": _layer_types(60, "sliding_attention", full_every=6),
    "sliding_window": 1024,
    "hidden_size": 5376,
    # Left out, this would give the model the per-layer embeddings of the small Gemmas.
    "hidden_size_per_layer_input": 0,
    "intermediate_size": 21504,
    "hidden_activation": "gelu_pytorch_tanh",
    "num_attention_heads": 32,
    "num_key_value_heads": 16,
    "num_global_key_value_heads": 4,
    "global_head_dim": 512,
    "attention_k_eq_v": True,
    "max_position_embeddings": 262144,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        "full_attention": {
            "rope_type": "proportional",
            "rope_theta": 1e6,
            "partial_rotary_factor": 0.25,
        },
    },
    "vocab_size": 262144,
    "tie_word_embeddings": True,
    "final_logit_softcapping": 30.0,
    **_int4(_ATTENTION + _MLP),
}

# These sizes come from public descriptions of the drafter, not from its checkpoint.
DFLASH2_FOR_27B = _COMMON | {
    "architectures": ["DFlash2DraftModel"],
    "model_type": "qwen3",
    **{
        key: _QWEN_27B_BF16[key]
        for key in ("hidden_size", "intermediate_size", "vocab_size", "max_position_embeddings")
    },
    "num_target_layers": _QWEN_27B_BF16["num_hidden_layers"],
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention"] * 5,
    "use_sliding_window": True,
    "sliding_window": 2048,
    "is_causal": False,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7},
    "dflash_config": {
        "target_layer_ids": [5, 19, 33, 47, 61],
        "block_size": 8,
        "mask_token_id": 248070,
        "conv_kernel_size": 2,
        "conv_group_size": 16,
        "selector_rank": 256,
        "selector_top_k": 16,
    },
}

_TINY_SIZES = {
    # Eight layers, because vLLM leaves the first and last two of a dense model uncompressed.
    "num_hidden_layers": 8,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_attention_heads": 6,
    "num_key_value_heads": 1,
    "max_position_embeddings": 4096,
    "vocab_size": 64,
}
TINY_DENSE = _COMMON | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", **_TINY_SIZES}
TINY_HYBRID = _QWEN_27B_BF16 | {
    **_TINY_SIZES,
    "layer_types": _layer_types(8, "linear_attention", full_every=4),
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "max_position_embeddings": 32768,
    "mtp_num_hidden_layers": 0,
}
TINY_HYBRID_MTP = TINY_HYBRID | {"mtp_num_hidden_layers": 1}
TINY_GEMMA = _without(GEMMA_31B_INT4, "quantization_config") | {
    **_TINY_SIZES,
    "num_hidden_layers": 4,
    "layer_types": _layer_types(4, "sliding_attention", full_every=2),
    # Short, so that every prompt outgrows it.
    "sliding_window": 40,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_global_key_value_heads": 1,
    # Tied to random embeddings, the head would repeat the last token.
    "tie_word_embeddings": False,
}
# A drafter for the tiny dense and hybrid models, whose embeddings and head it shares.
TINY_DFLASH = DFLASH2_FOR_27B | {
    **_TINY_SIZES,
    "architectures": ["DFlashDraftModel"],
    "max_position_embeddings": TINY_HYBRID["max_position_embeddings"],
    "num_target_layers": _TINY_SIZES["num_hidden_layers"],
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention"] * 2,
    "sliding_window": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "dflash_config": {"target_layer_ids": [1, 5], "block_size": 8, "mask_token_id": 0},
}
