"""Our names for the knobs of vLLM's Triton matrix products."""

from collections.abc import Mapping
from typing import Any

VLLM_NAMES = {
    "tile_rows": "BLOCK_SIZE_M",
    "tile_outputs": "BLOCK_SIZE_N",
    "tile_inputs": "BLOCK_SIZE_K",
    "warps": "num_warps",
    "stages": "num_stages",
}


def for_vllm(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {VLLM_NAMES[knob]: value for knob, value in settings.items()}


def from_vllm(config: Mapping[str, Any]) -> dict[str, Any]:
    return {knob: config[name] for knob, name in VLLM_NAMES.items() if name in config}
