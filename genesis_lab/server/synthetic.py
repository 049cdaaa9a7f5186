"""Models that need no download. Their speed and memory are real; their text means nothing."""

import hashlib
import json
import os
import shutil
import string
import tempfile
from pathlib import Path
from typing import Any

from genesis_lab.server import synthetic_weights

PREFIX = "synthetic:"
TINY = f"{PREFIX}tiny-dense"
TINY_HYBRID = f"{PREFIX}tiny-hybrid"
SHAPE_27B = f"{PREFIX}qwen3.6-27b"
SHAPE_35B = f"{PREFIX}qwen3.6-35b"
DFLASH2_27B = f"{PREFIX}qwen3.6-27b-dflash2"

_INT4_MODULES = {
    "self_attn": ("q_proj", "k_proj", "v_proj", "o_proj"),
    "linear_attn": ("in_proj_qkv", "in_proj_z", "out_proj"),
    "mlp": ("gate_proj", "up_proj", "down_proj"),
}
_COMMON = {
    "dtype": "bfloat16",
    "eos_token_id": 1,
    "head_dim": 256,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}
MODELS: dict[str, dict[str, Any]] = {
    # Eight layers, because vLLM leaves the first and last two of a dense model uncompressed.
    TINY: _COMMON
    | {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "num_hidden_layers": 8,
        "hidden_size": 512,
        "intermediate_size": 1024,
        "num_attention_heads": 6,
        "num_key_value_heads": 1,
        "max_position_embeddings": 4096,
        "vocab_size": 64,
    },
    SHAPE_27B: _COMMON
    | {
        "architectures": ["Qwen3_5ForCausalLM"],
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 64,
        "layer_types": ["linear_attention" if i % 4 < 3 else "full_attention" for i in range(64)],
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
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
        },
        "vocab_size": 248320,
        "quantization_config": {
            "quant_method": "gptq",
            "bits": 4,
            "group_size": 128,
            "sym": True,
            "desc_act": False,
            "dynamic": {r"-:.*in_proj_(a|b|ba)$": {}, r"-:.*mtp\.fc$": {}},
            "modules_in_block_to_quantize": [
                f"{block}.{name}" for block, names in _INT4_MODULES.items() for name in names
            ],
        },
    },
}
MODELS[SHAPE_35B] = {
    key: value
    for key, value in MODELS[SHAPE_27B].items()
    if key not in ("intermediate_size", "quantization_config")
} | {
    "architectures": ["Qwen3_5MoeForCausalLM"],
    "model_type": "qwen3_5_moe_text",
    "num_hidden_layers": 40,
    "layer_types": MODELS[SHAPE_27B]["layer_types"][:40],
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "linear_num_value_heads": 32,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
MODELS[TINY_HYBRID] = {
    key: value for key, value in MODELS[SHAPE_27B].items() if key != "quantization_config"
} | {
    **{key: size for key, size in MODELS[TINY].items() if type(size) is int},
    "layer_types": MODELS[SHAPE_27B]["layer_types"][:8],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "max_position_embeddings": 32768,
    "mtp_num_hidden_layers": 0,
}
WITHOUT_WEIGHTS = (SHAPE_27B, SHAPE_35B)


def _write_tokenizer(target: Path, size: int) -> None:
    """One token a character, so any prompt works; the rest of the vocabulary is filler."""
    from tokenizers import Tokenizer, decoders, models

    symbols = ["<unk>", "<eos>", *string.ascii_letters, *" \n.,:()'_-"]
    symbols += [f"<{i}>" for i in range(len(symbols), size)]
    vocabulary = {symbol: i for i, symbol in enumerate(symbols)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[], unk_token="<unk>"))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(target / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<eos>"}
    (target / "tokenizer_config.json").write_text(json.dumps(settings))


def folder(name: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "genesis-lab")
    sources = (Path(file).read_bytes() for file in (__file__, synthetic_weights.__file__))
    recipe = hashlib.sha256(b"".join(sources)).hexdigest()[:8]
    target = cache / f"{name.removeprefix(PREFIX)}-{recipe}"
    if target.exists():
        return target
    cache.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=cache))
    try:
        (draft / "config.json").write_text(json.dumps(MODELS[name], indent=1))
        _write_tokenizer(draft, MODELS[name]["vocab_size"])
        if name not in WITHOUT_WEIGHTS:
            synthetic_weights.write(draft, MODELS[name])
        draft.rename(target)
    except OSError:
        # Another process may have written it meanwhile.
        if not target.exists():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target
