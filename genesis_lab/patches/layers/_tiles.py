"""Maps our knob names to the config keys of vLLM's Triton matmuls."""

from collections.abc import Mapping
from typing import Any

VLLM_NAMES = {
    "tile_rows": "BLOCK_SIZE_M",
    "tile_outputs": "BLOCK_SIZE_N",
    "tile_inputs": "BLOCK_SIZE_K",
    "warps": "num_warps",
    "stages": "num_stages",
}


def to_vllm_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings under vLLM's keys."""
    return {VLLM_NAMES[knob]: value for knob, value in settings.items()}


def from_vllm_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries of a vLLM config that are knobs, under our names."""
    return {knob: config[name] for knob, name in VLLM_NAMES.items() if name in config}
