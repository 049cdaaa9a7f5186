"""Shows the speculative config that vLLM builds, which P70, P71, P75 and PN8 change."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm.config import SpeculativeConfig

SMALL_MODEL_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "vocab_size": 64,
}
SHOWN_FIELDS = ("method", "prompt_lookup_min", "prompt_lookup_max", "rejection_sample_method")


def build_speculative_config(
    config: dict[str, Any] | None, **engine_options: Any
) -> SpeculativeConfig:
    """Returns the config that vLLM builds from the JSON of --speculative-config.

    The model "small" stands for a drafter of the target's own shape.
    """
    from vllm.config import ParallelConfig
    from vllm.engine.arg_utils import EngineArgs

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(SMALL_MODEL_CONFIG))
        if config and config.get("model") == "small":
            config = config | {"model": folder}
        engine_args = EngineArgs(
            folder, skip_tokenizer_init=True, speculative_config=config, **engine_options
        )
        return engine_args.create_speculative_config(
            engine_args.create_model_config(), ParallelConfig()
        )


def show_ngram_config() -> str:
    config = build_speculative_config({"method": "ngram", "num_speculative_tokens": 3})
    return "Asked for n-gram speculation, vLLM uses\n" + "\n".join(
        f"  {key} = {getattr(config, key)}" for key in SHOWN_FIELDS
    )


def show_drafter_config() -> str:
    requested = {"method": "draft_model", "model": "small", "num_speculative_tokens": 3}
    config = build_speculative_config(requested, quantization="fp8")
    return (
        f"With --quantization fp8, the model's method is {config.target_model_config.quantization} "
        f"and its drafter's is {config.draft_model_config.quantization}"
    )
